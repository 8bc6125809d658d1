// Any bytes parse without a fault, and what parses is written and read back unchanged.
#include "tensor/tensor_proto.h"

#include <algorithm>

#include "check.h"

using namespace feedline;

namespace {

struct Values {
  explicit Values(const ParsedTensor& tensor)
      : numbers(tensor.count * tensor.type.size), strings(tensor.type.size ? 0 : tensor.count) {
    tensor.type.size ? read_numbers(tensor, numbers.data()) : read_strings(tensor, strings.data());
  }

  bool operator==(const Values& other) const {
    return numbers == other.numbers &&
           std::equal(strings.begin(), strings.end(), other.strings.begin(), other.strings.end(),
                      [](View a, View b) { return a.text() == b.text(); });
  }

  std::vector<uint8_t> numbers;
  std::vector<View> strings;
};

void check_tensor(View message) {
  ParsedTensor tensor;
  std::vector<int64_t> sizes;
  if (!parse_tensor(message, true, tensor, sizes).empty() || tensor.count > 1 << 12) return;
  const Values values(tensor);
  const TensorView view{tensor.type.code,      sizes.data(),
                        tensor.rank,           {values.numbers.data(), values.numbers.size()},
                        values.strings.data(), values.strings.size()};
  const TensorView views[] = {view, view, view};
  for (const Wrapping wrapping : {Wrapping::kNone, Wrapping::kSparse, Wrapping::kRagged}) {
    std::vector<uint8_t> written(leaf_size(wrapping, views, 3));
    CHECK(write_leaf(wrapping, views, 3, written.data()) == written.data() + written.size());
    ParsedVariant variant{{}, {}, {{written.data(), written.size()}}};
    if (wrapping != Wrapping::kNone) {
      CHECK(unwrap_variant(variant.tensors[0], variant).empty() && variant.tensors.size() == 3);
    }
    ParsedTensor again;
    std::vector<int64_t> same_sizes;
    CHECK(parse_tensor(variant.tensors.back(), false, again, same_sizes).empty());
    CHECK(same_sizes == sizes && Values(again) == values);
  }
}

}  // namespace

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  check_tensor({data, size});
  ParsedVariant variant;
  unwrap_variant({data, size}, variant);
  for (const View tensor : variant.tensors) check_tensor(tensor);
  return 0;
}

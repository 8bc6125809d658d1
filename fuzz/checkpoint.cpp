// Entries that parse have slices inside their shapes, and values that unpack pack the same again.
#include "base/cpu.h"
#include "base/varint.h"
#include "check.h"
#include "tensor/checkpoint_index.h"
#include "tensor/packed_integers.h"
#include "tensor/tensor_proto.h"

using namespace feedline;

namespace {

void check_entry(const IndexEntry& entry) {
  for (const std::vector<Extent>& slice : entry.slices) {
    CHECK(slice.size() == entry.shape.size());
    for (size_t axis = 0; axis < slice.size(); ++axis) {
      const auto [start, length] = slice[axis];
      CHECK(start >= 0 && length >= Extent::kWholeAxis && start + length <= entry.shape[axis]);
    }
  }
}

void check_integers(IntegerType type, View packed, size_t most) {
  std::vector<uint8_t> integers(most * type.size);
  const Unpacked done = unpack_integers(type, packed, integers.data(), most);
  if (!done.is_sound) return;
  CHECK(done.count <= most && done.count == count_varints({packed.data, done.bytes}));
  integers.resize(done.count * type.size);
  const View view{integers.data(), integers.size()};
  const size_t size = packed_size(type, view);
  std::vector<uint8_t> again(size + kPackingSlack), same(integers.size());
  CHECK(size <= done.bytes && pack_integers(type, view, again.data()) == again.data() + size);
  CHECK(unpack_integers(type, {again.data(), size}, same.data(), done.count).bytes == size);
  CHECK(same == integers);
}

void check_values(TensorType type, View message, size_t count) {
  ParsedTensor tensor;
  if (!type.code || !parse_values(message, type, count, tensor).empty()) return;
  std::vector<uint8_t> numbers(count * type.size);
  std::vector<View> strings(count);
  type.size ? read_numbers(tensor, numbers.data()) : read_strings(tensor, strings.data());
}

}  // namespace

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  if (size < 2) return 0;
  const View rest{data + 2, size - 2};
  for (const auto parse : {parse_v1_entry, parse_v2_entry}) {
    IndexEntry entry;
    if (!parse(rest, entry)) check_entry(entry);
  }
  for (const Isa isa : supported_isas()) {
    use_isa(isa);
    check_integers({size_t{1} << (data[0] & 3), (data[0] & 4) != 0}, rest, data[1] * data[1]);
  }
  check_values(tensor_type(data[0] >> 3), rest, data[1]);
  return 0;
}

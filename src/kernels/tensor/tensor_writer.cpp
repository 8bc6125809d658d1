#include <algorithm>

#include "base/wire.h"
#include "tensor/tensor_proto.h"

namespace feedline {
namespace {

using wire::delimited_size;
using wire::tag;
using wire::write_prefix;

constexpr std::string_view kSparseName = "tensorflow::Tensor", kRaggedName = "RaggedTensorVariant";
constexpr int64_t kSparseParts = 3;

size_t axis_size(int64_t size) { return size ? 1 + varint_size(size) : 0; }

size_t shape_size(const TensorView& tensor) {
  size_t size = 0;
  for (size_t axis = 0; axis < tensor.rank; ++axis) size += 2 + axis_size(tensor.shape[axis]);
  return size;
}

size_t content_size(const TensorView& tensor) {
  size_t size = tensor.numbers.size;
  for (size_t i = 0; i < tensor.string_count; ++i) {
    size += varint_size(tensor.strings[i].size) + tensor.strings[i].size;
  }
  return size;
}

size_t message_size(const TensorView& tensor, size_t content) {
  return 2 + delimited_size(shape_size(tensor)) + (content ? delimited_size(content) : 0);
}

size_t tensor_size(const TensorView& tensor) { return message_size(tensor, content_size(tensor)); }

// Writes a TensorProto up to the bytes of its content.
uint8_t* write_start(const TensorView& tensor, size_t content, uint8_t* to) {
  *to++ = tag(1, wire::kVarint);
  *to++ = tensor.code;
  to = write_prefix(to, tag(2, wire::kDelimited), shape_size(tensor));
  for (size_t axis = 0; axis < tensor.rank; ++axis) {
    const int64_t size = tensor.shape[axis];
    to = write_prefix(to, tag(2, wire::kDelimited), axis_size(size));
    if (size) to = write_prefix(to, tag(1, wire::kVarint), size);
  }
  return content ? write_prefix(to, tag(4, wire::kDelimited), content) : to;
}

uint8_t* write_bytes(View bytes, uint8_t* to) { return std::copy(bytes.data, bytes.end(), to); }

uint8_t* write_tensor(const TensorView& tensor, uint8_t* to) {
  to = write_bytes(tensor.numbers, write_start(tensor, content_size(tensor), to));
  for (size_t i = 0; i < tensor.string_count; ++i) to = write_varint(to, tensor.strings[i].size);
  for (size_t i = 0; i < tensor.string_count; ++i) to = write_bytes(tensor.strings[i], to);
  return to;
}

// Writes a sparse or ragged value as a variant. A sparse value is three items of one tensor each,
// and a ragged value is one item of all its tensors. The items are laid out as strings are.
class Variant {
 public:
  Variant(Wrapping wrapping, const TensorView* tensors, size_t count) : tensors_(tensors) {
    const bool is_sparse = wrapping == Wrapping::kSparse;
    outer_ = {kVariantType, &kSparseParts, is_sparse ? 1u : 0u, {}};
    name_ = view_of(is_sparse ? kSparseName : kRaggedName);
    items_ = is_sparse ? kSparseParts : 1;
    per_item_ = count / items_;
    for (size_t item = 0; item < items_; ++item) {
      sizes_[item] = delimited_size(name_.size);
      for (size_t i = 0; i < per_item_; ++i)
        sizes_[item] += delimited_size(tensor_size(*tensors++));
      content_ += varint_size(sizes_[item]) + sizes_[item];
    }
  }

  size_t size() const { return message_size(outer_, content_); }

  uint8_t* write(uint8_t* to) const {
    to = write_start(outer_, content_, to);
    for (size_t item = 0; item < items_; ++item) to = write_varint(to, sizes_[item]);
    const TensorView* tensor = tensors_;
    for (size_t item = 0; item < items_; ++item) {
      to = write_bytes(name_, write_prefix(to, tag(1, wire::kDelimited), name_.size));
      for (size_t i = 0; i < per_item_; ++i, ++tensor) {
        to =
            write_tensor(*tensor, write_prefix(to, tag(3, wire::kDelimited), tensor_size(*tensor)));
      }
    }
    return to;
  }

 private:
  const TensorView* tensors_;
  TensorView outer_;
  View name_;
  size_t items_, per_item_, sizes_[kSparseParts], content_ = 0;
};

}  // namespace

size_t leaf_size(Wrapping wrapping, const TensorView* tensors, size_t count) {
  if (wrapping == Wrapping::kNone) return tensor_size(*tensors);
  return Variant(wrapping, tensors, count).size();
}

uint8_t* write_leaf(Wrapping wrapping, const TensorView* tensors, size_t count, uint8_t* to) {
  if (wrapping == Wrapping::kNone) return write_tensor(*tensors, to);
  return Variant(wrapping, tensors, count).write(to);
}

}  // namespace feedline

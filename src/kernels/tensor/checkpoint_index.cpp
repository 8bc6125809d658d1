#include "tensor/checkpoint_index.h"

#include <algorithm>

#include "base/wire.h"
#include "tensor/tensor_proto.h"

namespace feedline {
namespace {

using wire::Field;
using wire::kDelimited;
using wire::kVarint;
using wire::number_in;
using wire::tag;

constexpr uint64_t kShapeTag = tag(2, kDelimited);
// The most values in a shape, so that NumPy can make an array of it in any dtype, even an empty
// one.
constexpr uint64_t kMostValues = uint64_t{1} << 58;

bool read_slice(View slice, std::vector<Extent>& extents) {
  return wire::for_each_field(slice, [&](const Field& field) {
    if (field.tag != tag(1, kDelimited)) return true;
    Extent& extent = extents.emplace_back();
    return wire::for_each_field(field.value, [&](const Field& part) {
      if (part.tag == tag(1, kVarint)) extent.start = number_in(part);
      if (part.tag == tag(2, kVarint)) extent.length = number_in(part);
      return true;
    });
  });
}

bool is_inside(const Extent& extent, int64_t size) {
  if (extent.length == Extent::kWholeAxis) return extent.start == 0;
  return extent.start >= 0 && extent.length >= 0 && extent.length <= size - extent.start;
}

const char* check_geometry(const IndexEntry& entry) {
  const std::vector<int64_t>& shape = entry.shape;
  if (shape.size() > kMostAxes) return "it has too many axes";
  uint64_t count = 1;
  for (const int64_t size : shape) {
    if (size < 0) return "its shape is not fully known";
    if (size && (__builtin_mul_overflow(count, size, &count) || count > kMostValues)) {
      return "its shape is too large";
    }
  }
  for (const std::vector<Extent>& slice : entry.slices) {
    if (!std::equal(slice.begin(), slice.end(), shape.begin(), shape.end(), is_inside)) {
      return "one of its slices does not fit its shape";
    }
  }
  return nullptr;
}

// Reads the fields that both versions have, and gives the others to `read_own`.
template <typename ReadOwn>
const char* parse_entry(View message, uint64_t code_field, uint64_t slice_field, IndexEntry& entry,
                        ReadOwn&& read_own) {
  bool is_known = true;
  const bool sound = wire::for_each_field(message, [&](const Field& field) {
    if (field.tag == kShapeTag) return read_shape(field.value, entry.shape, is_known);
    if (field.tag == tag(slice_field, kDelimited)) {
      return read_slice(field.value, entry.slices.emplace_back());
    }
    if (field.tag == tag(code_field, kVarint)) entry.code = number_in(field);
    read_own(field);
    return true;
  });
  if (!sound) return "a field is cut off, or of no known type";
  return is_known ? check_geometry(entry) : "its shape is not fully known";
}

}  // namespace

const char* parse_v1_entry(View message, IndexEntry& entry) {
  return parse_entry(message, 3, 4, entry, [&](const Field& field) {
    if (field.tag == tag(1, kDelimited)) entry.name = field.value;
  });
}

const char* parse_v2_entry(View message, IndexEntry& entry) {
  return parse_entry(message, 1, 7, entry, [&](const Field& field) {
    if (field.tag == tag(3, kVarint)) entry.shard = number_in(field);
    if (field.tag == tag(4, kVarint)) entry.offset = number_in(field);
    if (field.tag == tag(5, kVarint)) entry.size = number_in(field);
    if (field.tag == tag(6, wire::kFixed32)) entry.checksum = load<uint32_t>(field.value.data);
  });
}

}  // namespace feedline

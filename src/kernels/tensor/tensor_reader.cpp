#include <algorithm>

#include "base/wire.h"
#include "tensor/tensor_proto.h"

namespace feedline {
namespace {

using wire::Field;
using wire::number_in;
using wire::tag;

// The most values in a tensor. No product of an array's size, its rows and its value's size then
// overflows.
constexpr uint64_t kMostValues = uint64_t{1} << 40;

bool lists_raw_values(TensorType type) {
  return type.field == 5 || type.field == 6 || type.field == 9 || type.field == 12;
}

// Calls visit(bytes) for each run of numbers, or each string.
template <typename Visit>
bool for_each_listed(const ParsedTensor& tensor, Visit&& visit) {
  return wire::for_each_field(tensor.message, [&](const Field& field) {
    return field.tag >> 3 != tensor.type.field || visit(field.value);
  });
}

// Returns where the bytes of `count` strings start, or null. All their lengths come first, and then
// all their bytes.
const uint8_t* find_string_bytes(View content, size_t count) {
  const uint8_t* at = content.data;
  uint64_t total = 0, length;
  for (size_t i = 0; i < count; ++i) {
    if (!read_varint(at, content.end(), length) || length > content.size - total) return nullptr;
    total += length;
  }
  return total == static_cast<uint64_t>(content.end() - at) ? at : nullptr;
}

bool count_listed(const ParsedTensor& tensor, size_t& count) {
  const TensorType type = tensor.type;
  size_t bytes = 0;
  count = 0;
  const bool sound = for_each_listed(tensor, [&](View run) {
    if (!type.size) {
      ++count;
    } else if (lists_raw_values(type)) {
      bytes += run.size;
    } else {
      uint64_t value;
      for (const uint8_t* at = run.data; at < run.end(); ++count) {
        if (!read_varint(at, run.end(), value)) return false;
      }
    }
    return true;
  });
  if (!bytes) return sound;
  count = bytes / type.size;
  return sound && bytes % type.size == 0;
}

template <typename Number>
uint8_t* read_varints(View run, uint8_t* to) {
  uint64_t value;
  for (const uint8_t* at = run.data; read_varint(at, run.end(), value); to += sizeof(Number)) {
    store(to, static_cast<Number>(value));
  }
  return to;
}

uint8_t* read_run(TensorType type, View run, uint8_t* to) {
  if (lists_raw_values(type)) return std::copy(run.data, run.end(), to);
  if (type.code == kBoolType) return read_varints<bool>(run, to);
  if (type.size == 1) return read_varints<uint8_t>(run, to);
  if (type.size == 2) return read_varints<uint16_t>(run, to);
  return type.size == 4 ? read_varints<uint32_t>(run, to) : read_varints<uint64_t>(run, to);
}

std::string check_values(ParsedTensor& tensor, bool may_repeat) {
  const size_t size = tensor.type.size, count = tensor.count;
  const auto miscount = [&](size_t found, const char* what) {
    return "it has " + std::to_string(found) + what + std::to_string(count) + " value(s)";
  };
  if (const View content = tensor.content; content.size) {
    if (size) return content.size == count * size ? "" : miscount(content.size, " bytes for ");
    return find_string_bytes(content, count) ? "" : "its strings' lengths do not add up";
  }
  size_t listed;
  if (!count_listed(tensor, listed)) return "a number is cut off";
  if (may_repeat && listed < count) tensor.implied = count - listed;
  return listed + tensor.implied == count ? "" : miscount(listed, " listed for ");
}

}  // namespace

TensorType tensor_type(uint64_t code) {
  static constexpr TensorType kTypes[] = {
      {},           {1, 4, 5},   {2, 8, 6},   {3, 4, 7},   {4, 1, 7},   {5, 2, 7},
      {6, 1, 7},    {7, 0, 8},   {8, 8, 9},   {9, 8, 10},  {10, 1, 11}, {6, 1, 7},
      {4, 1, 7},    {3, 4, 7},   {14, 2, 13}, {5, 2, 7},   {17, 2, 7},  {17, 2, 7},
      {18, 16, 12}, {19, 2, 13}, {},          {21, 0, 15}, {22, 4, 16}, {23, 8, 17},
  };
  return code < std::size(kTypes) ? kTypes[code] : TensorType{};
}

bool read_shape(View shape, std::vector<int64_t>& sizes, bool& is_known) {
  return wire::for_each_field(shape, [&](const Field& field) {
    if (field.tag == tag(3, wire::kVarint) && number_in(field)) is_known = false;
    if (field.tag != tag(2, wire::kDelimited)) return true;
    int64_t& size = sizes.emplace_back(0);
    return wire::for_each_field(field.value, [&](const Field& part) {
      if (part.tag == tag(1, wire::kVarint)) size = number_in(part);
      return true;
    });
  });
}

std::string parse_tensor(View message, bool may_repeat, ParsedTensor& tensor,
                         std::vector<int64_t>& sizes) {
  tensor = {{}, sizes.size(), 0, 1, message, {}};
  uint64_t code = 0;
  bool is_known = true;
  const bool sound = wire::for_each_field(message, [&](const Field& field) {
    if (field.tag == tag(1, wire::kVarint)) code = number_in(field);
    if (field.tag == tag(4, wire::kDelimited)) tensor.content = field.value;
    return field.tag != tag(2, wire::kDelimited) || read_shape(field.value, sizes, is_known);
  });
  if (!sound) return "a field is cut off, or of no known type";
  tensor.type = tensor_type(code);
  if (!tensor.type.code) {
    return "its DataType is " + std::to_string(code) + ", which is none of numbers or strings";
  }
  tensor.rank = sizes.size() - tensor.first_axis;
  if (tensor.rank > kMostAxes) return "it has too many axes";
  uint64_t extent = 1;  // which NumPy limits even for an empty array
  for (size_t axis = tensor.first_axis; axis < sizes.size(); ++axis) {
    if (sizes[axis] < 0) is_known = false;
    if (sizes[axis] <= 0) {
      tensor.count = 0;
    } else if (__builtin_mul_overflow(extent, sizes[axis], &extent) || extent > kMostValues) {
      return "its shape is too large";
    }
  }
  if (!is_known) return "its shape is not fully known";
  tensor.count *= extent;
  return check_values(tensor, may_repeat);
}

std::string parse_values(View message, TensorType type, size_t count, ParsedTensor& tensor) {
  tensor = {type, 0, 0, count, message, {}};
  const bool sound = wire::for_each_field(message, [&](const Field& field) {
    if (field.tag == tag(4, wire::kDelimited)) tensor.content = field.value;
    return true;
  });
  if (!sound) return "a field is cut off, or of no known type";
  return count > kMostValues ? "its shape is too large" : check_values(tensor, false);
}

void read_numbers(const ParsedTensor& tensor, uint8_t* to) {
  const size_t size = tensor.type.size;
  if (const View content = tensor.content; content.size) {
    if (tensor.type.code != kBoolType) return copy_bytes(to, content.data, content.size);
    std::transform(content.data, content.end(), to, [](uint8_t byte) { return byte != 0; });
    return;
  }
  uint8_t *at = to, *end = to + tensor.count * size;
  for_each_listed(tensor, [&](View run) { return at = read_run(tensor.type, run, at), true; });
  if (at == to) return std::fill(at, end, 0);
  for (; at < end; at += size) std::memcpy(at, at - size, size);
}

void read_strings(const ParsedTensor& tensor, View* to) {
  if (const View content = tensor.content; content.size) {
    const uint8_t *at = content.data, *bytes = find_string_bytes(content, tensor.count);
    for (size_t i = 0; i < tensor.count; ++i) {
      uint64_t length = 0;
      read_varint(at, content.end(), length);
      to[i] = {bytes, length};
      bytes += length;
    }
    return;
  }
  View* at = to;
  for_each_listed(tensor, [&](View string) { return *at++ = string, true; });
  std::fill(at, to + tensor.count, at == to ? View{} : at[-1]);
}

std::string unwrap_variant(View message, ParsedVariant& variant) {
  variant.shape.clear();
  variant.tensors.clear();
  ParsedTensor outer;
  std::string problem = parse_tensor(message, false, outer, variant.shape);
  if (!problem.empty()) return problem;
  if (outer.type.code != kVariantType) return "it is no sparse or ragged value";
  variant.items.resize(outer.count);
  read_strings(outer, variant.items.data());
  for (const View item : variant.items) {
    const bool sound = wire::for_each_field(item, [&](const Field& field) {
      if (field.tag == tag(3, wire::kDelimited)) variant.tensors.push_back(field.value);
      return true;
    });
    if (!sound) return "a field is cut off, or of no known type";
  }
  return {};
}

}  // namespace feedline

// The protobuf wire format, one field at a time.
#pragma once

#include "base/varint.h"

namespace feedline::wire {

enum Type : uint64_t { kVarint = 0, kFixed64 = 1, kDelimited = 2, kFixed32 = 5 };

constexpr uint64_t tag(uint64_t number, Type type) { return number << 3 | type; }

struct Field {
  uint64_t tag;
  View value;  // without the length, for a delimited field
};

// Reads a length and the bytes that it counts.
FEEDLINE_INLINE bool read_delimited(const uint8_t*& at, const uint8_t* end, View& value) {
  uint64_t size;
  if (!read_varint(at, end, size) || size > static_cast<uint64_t>(end - at)) return false;
  value = {at, size};
  at += size;
  return true;
}

// Reads the next field, which must have this one-byte tag and be delimited.
FEEDLINE_INLINE bool read_expected(const uint8_t*& at, const uint8_t* end, uint8_t expected,
                                   View& value) {
  return at < end && *at++ == expected && read_delimited(at, end, value);
}

// Whether `message` is exactly one delimited field with this tag.
FEEDLINE_INLINE bool is_only_field(View message, uint8_t expected, View& value) {
  const uint8_t* at = message.data;
  return read_expected(at, message.end(), expected, value) && at == message.end();
}

inline bool read_field(const uint8_t*& at, const uint8_t* end, Field& field) {
  if (!read_varint(at, end, field.tag) || field.tag < 8 || field.tag > UINT32_MAX) return false;
  const uint8_t* start = at;
  uint64_t size;
  switch (field.tag & 7) {
    case kDelimited:
      return read_delimited(at, end, field.value);
    case kVarint:
      if (!read_varint(at, end, size)) return false;
      break;
    case kFixed64:
    case kFixed32:
      size = (field.tag & 7) == kFixed64 ? 8 : 4;
      if (size > static_cast<uint64_t>(end - at)) return false;
      at += size;
      break;
    default:
      return false;
  }
  field.value = {start, static_cast<size_t>(at - start)};
  return true;
}

// The value of a varint field.
inline uint64_t number_in(const Field& field) {
  uint64_t number = 0;
  const uint8_t* at = field.value.data;
  read_varint(at, field.value.end(), number);
  return number;
}

// Calls visit(field) on each field. False if the message is malformed or `visit` returns false.
template <typename Visit>
FEEDLINE_INLINE bool for_each_field(View message, Visit&& visit) {
  for (const uint8_t* at = message.data; at < message.end();) {
    Field field;
    if (!read_field(at, message.end(), field) || !visit(field)) return false;
  }
  return true;
}

inline size_t delimited_size(size_t size) { return 1 + varint_size(size) + size; }

// Writes a delimited field's one-byte tag and its length. Returns where its bytes go.
inline uint8_t* write_prefix(uint8_t* to, uint8_t field_tag, size_t size) {
  *to++ = field_tag;
  return write_varint(to, size);
}

}  // namespace feedline::wire

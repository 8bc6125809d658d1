// Protobuf varints: seven bits to a byte, lowest first; a set top bit means that more follow.
#pragma once

#include "base/bytes.h"

namespace feedline {

constexpr size_t kMaxVarintBytes = 10;
constexpr uint64_t kTopBits = 0x8080808080808080ull;

// Reads one varint and moves `at` past it. False if it is cut off or too long.
FEEDLINE_INLINE bool read_varint(const uint8_t*& at, const uint8_t* end, uint64_t& value) {
  if (FEEDLINE_LIKELY(at < end && *at < 0x80)) {
    value = *at++;
    return true;
  }
  value = 0;
  for (unsigned shift = 0; shift < 64 && at < end; shift += 7) {
    const uint8_t byte = *at++;
    value |= uint64_t{byte & 0x7fu} << shift;
    if (byte < 0x80) return true;
  }
  return false;
}

// Joins the low seven bits of each byte of `word`.
FEEDLINE_INLINE uint64_t join_septets(uint64_t word) {
  word = (word & 0x007f007f007f007full) | ((word & 0x7f007f007f007f00ull) >> 1);
  word = (word & 0x00003fff00003fffull) | ((word & 0x3fff00003fff0000ull) >> 2);
  return (word & 0x000000000fffffffull) | ((word & 0x0fffffff00000000ull) >> 4);
}

// Reads a varint that should fill the 1 to 8 bytes before `end`, without a branch on its size.
// All 8 bytes before `end` must be readable.
FEEDLINE_INLINE bool read_short_varint(const uint8_t* end, size_t size, uint64_t& value) {
  const unsigned unused_bits = 64 - 8 * size;
  const uint64_t word = load<uint64_t>(end - 8) >> unused_bits;
  value = join_septets(word);
  return (word & kTopBits) == (kTopBits >> 8) >> unused_bits;
}

FEEDLINE_INLINE size_t varint_size(uint64_t value) { return (70 - __builtin_clzll(value | 1)) / 7; }

// Writes one varint, and returns the end of what it wrote.
FEEDLINE_INLINE uint8_t* write_varint(uint8_t* to, uint64_t value) {
  for (; value >= 0x80; value >>= 7) *to++ = static_cast<uint8_t>(value | 0x80);
  *to++ = static_cast<uint8_t>(value);
  return to;
}

// How many varints end in `packed`.
size_t count_varints(View packed);

// Writes count_varints(packed) values. False if one is too long or the last is cut off.
bool decode_varints(View packed, int64_t* values);

}  // namespace feedline

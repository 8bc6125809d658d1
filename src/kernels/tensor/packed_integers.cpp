#include "tensor/packed_integers.h"

#include <algorithm>
#include <type_traits>

#include "base/varint.h"

namespace feedline {
namespace {

// Calls `visit` with a zero of the C++ type that `type` describes.
template <typename Visit>
auto with_type(IntegerType type, Visit&& visit) {
  if (type.size == 1) return type.is_signed ? visit(int8_t{}) : visit(uint8_t{});
  if (type.size == 2) return type.is_signed ? visit(int16_t{}) : visit(uint16_t{});
  if (type.size == 4) return type.is_signed ? visit(int32_t{}) : visit(uint32_t{});
  return visit(uint64_t{});
}

// The size of a value's varint, from comparisons of the type's own width, which the compiler
// vectorises.
template <typename Integer>
FEEDLINE_INLINE uint8_t size_of(Integer value) {
  if constexpr (sizeof(Integer) == 8) return varint_size(value);
  const std::make_unsigned_t<Integer> bits = value;
  uint8_t size = 1;
  for (size_t shift = 7; shift < 8 * sizeof(Integer); shift += 7) size += bits >> shift != 0;
  if constexpr (std::is_signed_v<Integer>) size = value < 0 ? kMaxVarintBytes : size;
  return size;
}

// Spreads `value` over bytes, seven bits to each. It is the inverse of join_septets.
FEEDLINE_INLINE uint64_t spread_septets(uint64_t value) {
  value = (value & 0x000000000fffffffull) | ((value & 0x00fffffff0000000ull) << 4);
  value = (value & 0x00003fff00003fffull) | ((value & 0x0fffc0000fffc000ull) << 2);
  return (value & 0x007f007f007f007full) | ((value & 0x3f803f803f803f80ull) << 1);
}

// The packers below write a varint's longest form and end it where the value does, so no branch
// depends on the value's size.

template <typename Integer>
uint8_t* pack_wide(const uint8_t* from, size_t count, uint8_t* to) {
  for (size_t i = 0; i < count; ++i) {
    const uint64_t value = load<Integer>(from + i * sizeof(Integer));
    const size_t last = varint_size(value) - 1;
    store(to, spread_septets(value) | kTopBits);
    store(to + 8, static_cast<uint16_t>(value >> 56 | 0x80));
    to[last] = value >> (7 * last);
    to += last + 1;
  }
  return to;
}

// Packs integers of 16 bits or fewer. Only the first four bytes of their varints vary, and vector
// instructions work out many of those at once.
template <typename Integer>
uint8_t* pack_narrow(const uint8_t* from, size_t count, uint8_t* to) {
  constexpr size_t kRun = 512;
  constexpr uint64_t kNegativeEnding = 0x01ffffffffff;
  uint32_t starts[kRun];
  uint8_t sizes[kRun];
  for (size_t run; count; count -= run, from += run * sizeof(Integer)) {
    run = std::min(count, kRun);
    for (size_t i = 0; i < run; ++i) {
      const Integer integer = load<Integer>(from + i * sizeof(Integer));
      const uint32_t bits = integer;
      const uint32_t septets = (bits & 0x7f) | (bits << 1 & 0x7f00) | (bits << 2 & 0xffff0000);
      starts[i] = septets | (bits >> 7 ? 0x80 : 0) | (bits >> 14 ? 0x8000 : 0);
      sizes[i] = size_of(integer);
    }
    for (size_t i = 0; i < run; to += sizes[i++]) {
      store(to, starts[i]);
      if constexpr (std::is_signed_v<Integer>) store(to + 4, kNegativeEnding);
    }
  }
  return to;
}

// Stores int64 values as the type Integer. False if a value does not fit.
template <typename Integer>
bool narrow(const int64_t* values, size_t count, uint8_t* to) {
  int64_t lost = 0;
  for (size_t i = 0; i < count; ++i) {
    const auto narrowed = static_cast<Integer>(values[i]);
    store(to + i * sizeof(Integer), narrowed);
    lost |= static_cast<int64_t>(narrowed) ^ values[i];
  }
  return !lost;
}

}  // namespace

size_t packed_size(IntegerType type, View integers) {
  return with_type(type, [&](auto zero) {
    using Integer = decltype(zero);
    size_t size = 0;
    for (size_t i = 0; i < integers.size / sizeof zero; ++i) {
      size += size_of(load<Integer>(integers.data + i * sizeof zero));
    }
    return size;
  });
}

uint8_t* pack_integers(IntegerType type, View integers, uint8_t* to) {
  return with_type(type, [&](auto zero) {
    using Integer = decltype(zero);
    const size_t count = integers.size / sizeof zero;
    return (sizeof zero <= 2 ? pack_narrow<Integer> : pack_wide<Integer>)(integers.data, count, to);
  });
}

Unpacked unpack_integers(IntegerType type, View packed, uint8_t* to, size_t most) {
  constexpr size_t kRun = 2048;  // whose values stay in the first cache
  int64_t values[kRun];
  Unpacked done;
  while (done.is_sound && done.count < most && done.bytes < packed.size) {
    const View rest{packed.data + done.bytes, packed.size - done.bytes};
    // A run of n bytes, with the end of its last varint, holds at most n values.
    View run{rest.data, std::min({kRun, most - done.count, rest.size})};
    while (run.size < rest.size && run.end()[-1] & 0x80) ++run.size;
    while (run.size && run.end()[-1] & 0x80) --run.size;
    if (!run.size) {
      done.is_sound = rest.size < kMaxVarintBytes;
      break;
    }
    const size_t count = count_varints(run);
    done.is_sound = decode_varints(run, values) && with_type(type, [&](auto zero) {
                      return narrow<decltype(zero)>(values, count, to + done.count * type.size);
                    });
    done.bytes += run.size;
    done.count += count;
  }
  return done;
}

}  // namespace feedline

#include "base/varint.h"

#include <algorithm>

#include "base/cpu.h"

#if defined(__x86_64__)
#include <immintrin.h>
#endif

// Lists are decoded in windows of 64 bytes. A bit mask of the bytes that end a varint says where
// each one starts, so no branch depends on a value's length.

namespace feedline {
namespace {

constexpr size_t kWindow = 64;

// Whether the window ends no varint, or holds one of over eight bytes, such as a negative number.
FEEDLINE_INLINE bool has_long(uint64_t ends) {
  if (!ends) return true;
  uint64_t run = ~ends & (~0ull >> __builtin_clzll(ends));
  run &= run >> 1;
  run &= run >> 2;
  return run & (run >> 4);
}

// Decodes the varints that start before `stop`.
bool decode_bytewise(const uint8_t*& at, const uint8_t* stop, const uint8_t* end,
                     int64_t*& values) {
  while (at < stop) {
    uint64_t value;
    if (!read_varint(at, end, value)) return false;
    *values++ = static_cast<int64_t>(value);
  }
  return true;
}

// The value of the first eight bytes of the varint that `word` starts with.
FEEDLINE_INLINE uint64_t join_first(uint64_t word) {
  const uint64_t clear_tops = ~word & kTopBits;
  return join_septets(word & (clear_tops ^ (clear_tops - 1)));
}

// Decodes a window for which has_long() is true, with no branch on a value's sign.
FEEDLINE_INLINE bool decode_long(const uint8_t*& at, const uint8_t* end, uint64_t ends,
                                 int64_t*& values) {
  const size_t left = end - at;
  if (!ends || left < kWindow + kMaxVarintBytes) {
    return decode_bytewise(at, at + std::min(left, kWindow), end, values);
  }
  const uint8_t* const window = at;
  int64_t* to = values;
  size_t start = 0, longest = 0;
  for (; ends; ends &= ends - 1) {
    const size_t size = __builtin_ctzll(ends) + 1 - start;
    const uint64_t ninth = window[start + 8], tenth = window[start + 9];
    const uint64_t high = (ninth & (tenth << 7 | 0x7f)) << 56;
    *to++ = join_first(load<uint64_t>(window + start)) | (high & -uint64_t{size > 8});
    longest = std::max(longest, size);
    start += size;
  }
  at += start;
  values = to;
  return longest <= kMaxVarintBytes;
}

FEEDLINE_INLINE uint64_t find_ends(const uint8_t* window) {
  uint64_t ends = 0;
#if defined(__x86_64__)
  for (size_t at = 0; at < kWindow; at += 16) {
    const __m128i bytes = _mm_loadu_si128(reinterpret_cast<const __m128i*>(window + at));
    ends |= static_cast<uint64_t>(_mm_movemask_epi8(bytes) ^ 0xffff) << at;
  }
#else
  for (size_t at = 0; at < kWindow; at += 8) {
    const uint64_t clear_tops = ~load<uint64_t>(window + at) & kTopBits;
    ends |= (clear_tops * 0x0002040810204081ull >> 56) << at;
  }
#endif
  return ends;
}

// Counts varints in plain C++, which the compiler vectorises for the target it is inlined into.
FEEDLINE_INLINE size_t count_plain(View packed) {
  size_t count = 0, at = 0;
  for (; at + kWindow <= packed.size; at += kWindow) {
    count += __builtin_popcountll(find_ends(packed.data + at));
  }
  for (; at < packed.size; ++at) count += packed.data[at] < 0x80;
  return count;
}

FEEDLINE_INLINE bool decode_plain(View packed, int64_t* values) {
  const uint8_t *at = packed.data, *end = packed.end();
  while (static_cast<size_t>(end - at) >= kWindow + 8) {
    uint64_t ends = find_ends(at);
    if (has_long(ends)) {
      if (!decode_long(at, end, ends, values)) return false;
      continue;
    }
    size_t count = 0, start = 0;
    for (; ends; ends &= ends - 1) {
      values[count++] = load<int64_t>(at + start);
      start = __builtin_ctzll(ends) + 1;
    }
    for (size_t i = 0; i < count; ++i) values[i] = join_first(values[i]);
    at += start;
    values += count;
  }
  return decode_bytewise(at, end, end, values);
}

#if defined(__x86_64__)
FEEDLINE_AVX2 size_t count_avx2(View packed) { return count_plain(packed); }

FEEDLINE_AVX2 bool decode_avx2(View packed, int64_t* values) {
  return decode_plain(packed, values);
}

FEEDLINE_AVX512 FEEDLINE_INLINE uint64_t first_bits(size_t count) {
  return _bzhi_u64(~0ull, std::min(count, kWindow));
}

FEEDLINE_AVX512 size_t count_avx512(View packed) {
  size_t continued = 0;
  for (size_t at = 0; at < packed.size; at += kWindow) {
    const __m512i bytes = _mm512_maskz_loadu_epi8(first_bits(packed.size - at), packed.data + at);
    continued += _mm_popcnt_u64(_mm512_movepi8_mask(bytes));
  }
  return packed.size - continued;
}

// Returns the value of the varint that each 64-bit lane starts with.
FEEDLINE_AVX512 FEEDLINE_INLINE __m512i decode_lanes(__m512i words) {
  const __m512i tops = _mm512_set1_epi8(-128);
  const __m512i clear_tops = ~words & tops;
  const __m512i below = _mm512_sub_epi64(clear_tops, _mm512_set1_epi64(1));
  const __m512i septets = words & (clear_tops ^ below) & ~tops;
  const __m512i pairs = _mm512_maddubs_epi16(_mm512_set1_epi16(-0x7fff), septets);  // 1 and 128
  const __m512i quads = _mm512_madd_epi16(pairs, _mm512_set1_epi32(0x40000001));    // 1 and 2^14
  const __m512i low = _mm512_set1_epi64(0x0fffffff);
  return (quads & low) | (_mm512_maskz_srli_epi64(0xff, quads, 4) & ~low);
}

FEEDLINE_AVX512 bool decode_avx512(View packed, int64_t* values) {
  constexpr long long kEachByte = 0x0101010101010101;
  const __m512i byte_in_lane = _mm512_set1_epi64(0x0706050403020100);
  const __m512i lane_of_byte =
      _mm512_setr_epi64(0, kEachByte, 2 * kEachByte, 3 * kEachByte, 4 * kEachByte, 5 * kEachByte,
                        6 * kEachByte, 7 * kEachByte);
  const __m512i byte_index = _mm512_maskz_slli_epi64(0xff, lane_of_byte, 3) | byte_in_lane;

  const uint8_t *at = packed.data, *end = packed.end();
  while (at < end) {
    const size_t size = std::min<size_t>(end - at, kWindow);
    const __m512i bytes = _mm512_maskz_loadu_epi8(first_bits(size), at);
    const uint64_t ends = ~_mm512_movepi8_mask(bytes) & first_bits(size);
    if (has_long(ends)) {
      if (!decode_long(at, end, ends, values)) return false;
      continue;
    }
    const __m512i starts = _mm512_maskz_compress_epi8(ends << 1 | 1, byte_index);
    const size_t count = _mm_popcnt_u64(ends);
    uint64_t wanted = first_bits(count);
    __m512i which = lane_of_byte;
    for (int64_t* to = values; wanted; to += 8, wanted >>= 8) {
      const __m512i from =
          _mm512_add_epi8(_mm512_maskz_permutexvar_epi8(~0ull, which, starts), byte_in_lane);
      _mm512_mask_storeu_epi64(to, static_cast<__mmask8>(wanted),
                               decode_lanes(_mm512_maskz_permutexvar_epi8(~0ull, from, bytes)));
      which = _mm512_add_epi8(which, _mm512_set1_epi8(8));
    }
    at += kWindow - __builtin_clzll(ends);
    values += count;
  }
  return true;
}
#endif

}  // namespace

size_t count_varints(View packed) {
#if defined(__x86_64__)
  const Isa isa = active_isa();
  if (isa == Isa::kAvx512) return count_avx512(packed);
  if (isa == Isa::kAvx2) return count_avx2(packed);
#endif
  return count_plain(packed);
}

bool decode_varints(View packed, int64_t* values) {
#if defined(__x86_64__)
  const Isa isa = active_isa();
  if (isa == Isa::kAvx512) return decode_avx512(packed, values);
  if (isa == Isa::kAvx2) return decode_avx2(packed, values);
#endif
  return decode_plain(packed, values);
}

}  // namespace feedline

#include "base/crc32c.h"

#include "base/cpu.h"

#if defined(__x86_64__)
#include <immintrin.h>
#endif

namespace feedline {
namespace {

// Polynomials are reflected: bit 31 is x^0.
constexpr uint32_t kPolynomial = 0x82f63b78u;

constexpr uint32_t times_x(uint32_t value, size_t times) {
  for (; times; --times) value = (value >> 1) ^ (value & 1 ? kPolynomial : 0);
  return value;
}

uint32_t multiply(uint32_t a, uint32_t b) {
  uint32_t product = 0;
  for (; a; a <<= 1, b = times_x(b, 1)) product ^= a >> 31 ? b : 0;
  return product;
}

// Multiplies a CRC by x^(8 * kBytes), which is what appending that many zero bytes does.
template <size_t kBytes>
struct ZeroAppender {
  uint32_t table[4][256] = {};

  constexpr ZeroAppender() {
    for (int byte = 0; byte < 4; ++byte) {
      for (int bit = 0; bit < 8; ++bit) {
        const uint32_t product = times_x(1u << (8 * byte + bit), 8 * kBytes);
        for (int low = 0; low < 1 << bit; ++low) {
          table[byte][(1 << bit) | low] = product ^ table[byte][low];
        }
      }
    }
  }

  FEEDLINE_INLINE uint32_t operator()(uint32_t crc) const {
    return table[0][crc & 255] ^ table[1][(crc >> 8) & 255] ^ table[2][(crc >> 16) & 255] ^
           table[3][crc >> 24];
  }
};

constexpr ZeroAppender<4> kAppend4;
constexpr ZeroAppender<8> kAppend8;

uint32_t extend_portable(uint32_t crc, const uint8_t* data, size_t size) {
  for (; size >= 8; data += 8, size -= 8) {
    crc = kAppend8(crc ^ load<uint32_t>(data)) ^ kAppend4(load<uint32_t>(data + 4));
  }
  for (; size; ++data, --size) crc = (crc >> 8) ^ kAppend4.table[3][(crc ^ *data) & 255];
  return crc;
}

#if defined(__x86_64__)
#define FEEDLINE_CRC FEEDLINE_AVX2
FEEDLINE_CRC FEEDLINE_INLINE uint64_t step8(uint64_t crc, uint64_t word) {
  return _mm_crc32_u64(crc, word);
}
FEEDLINE_CRC FEEDLINE_INLINE uint32_t step1(uint32_t crc, uint8_t byte) {
  return _mm_crc32_u8(crc, byte);
}
#elif defined(__aarch64__)
#define FEEDLINE_CRC FEEDLINE_ARM_CRC
// These steps are in assembly, because some compilers hide the intrinsics unless the whole file
// targets CRC.
FEEDLINE_CRC FEEDLINE_INLINE uint64_t step8(uint64_t crc, uint64_t word) {
  asm("crc32cx %w0, %w0, %x1" : "+r"(crc) : "r"(word));
  return crc;
}
FEEDLINE_CRC FEEDLINE_INLINE uint32_t step1(uint32_t crc, uint32_t byte) {
  asm("crc32cb %w0, %w0, %w1" : "+r"(crc) : "r"(byte));
  return crc;
}
#endif

#ifdef FEEDLINE_CRC
constexpr size_t kStripe = 128;
constexpr ZeroAppender<kStripe> kAppendStripe;

// Extends a CRC over three stripes side by side, since the CRC instruction takes three cycles and
// one can start in each cycle.
FEEDLINE_CRC uint32_t extend_striped(uint32_t crc, const uint8_t* data, size_t size) {
  for (; size >= 3 * kStripe; data += 3 * kStripe, size -= 3 * kStripe) {
    uint64_t first = crc, second = 0, third = 0;
    for (size_t at = 0; at < kStripe; at += 8) {
      first = step8(first, load<uint64_t>(data + at));
      second = step8(second, load<uint64_t>(data + kStripe + at));
      third = step8(third, load<uint64_t>(data + 2 * kStripe + at));
    }
    crc = kAppendStripe(kAppendStripe(first) ^ second) ^ third;
  }
  for (; size >= 8; data += 8, size -= 8) crc = step8(crc, load<uint64_t>(data));
  for (; size; ++data, --size) crc = step1(crc, *data);
  return crc;
}
#endif

#if defined(__x86_64__)
// Multipliers that move the low and the high half of a 16-byte lane `kBytes` further on.
template <size_t kBytes>
struct Distance {
  static constexpr long long kLow = times_x(1u << 31, 8 * kBytes + 31);
  static constexpr long long kHigh = times_x(1u << 31, 8 * kBytes - 33);
};

template <size_t kBytes>
FEEDLINE_AVX512 FEEDLINE_INLINE __m512i fold(__m512i lanes, __m512i onto) {
  using D = Distance<kBytes>;
  const __m512i by = _mm512_set4_epi64(D::kHigh, D::kLow, D::kHigh, D::kLow);
  constexpr int kXorOfThree = 0x96;
  return _mm512_ternarylogic_epi64(_mm512_clmulepi64_epi128(lanes, by, 0x00),
                                   _mm512_clmulepi64_epi128(lanes, by, 0x11), onto, kXorOfThree);
}

// Folds the message into 64 bytes that have the same CRC, with carry-less multiplies.
FEEDLINE_AVX512 uint32_t extend_folded(uint32_t crc, const uint8_t* data, size_t size) {
  __m512i sums[4];
  for (int i = 0; i < 4; ++i) sums[i] = _mm512_loadu_si512(data + 64 * i);
  sums[0] = _mm512_xor_si512(sums[0], _mm512_maskz_set1_epi32(1, crc));
  for (data += 256, size -= 256; size >= 256; data += 256, size -= 256) {
    for (int i = 0; i < 4; ++i) sums[i] = fold<256>(sums[i], _mm512_loadu_si512(data + 64 * i));
  }
  __m512i sum = fold<128>(fold<64>(sums[0], sums[1]), fold<64>(sums[2], sums[3]));
  for (; size >= 64; data += 64, size -= 64) sum = fold<64>(sum, _mm512_loadu_si512(data));
  uint8_t folded[64];
  _mm512_storeu_si512(folded, sum);
  return extend_striped(extend_striped(0, folded, sizeof folded), data, size);
}
#endif

}  // namespace

uint32_t crc32c(const uint8_t* data, size_t size, uint32_t before) {
  [[maybe_unused]] const Isa isa = active_isa();
#if defined(__x86_64__)
  if (isa == Isa::kAvx512 && size >= 256) return ~extend_folded(~before, data, size);
#endif
#ifdef FEEDLINE_CRC
  if (isa != Isa::kPortable) return ~extend_striped(~before, data, size);
#endif
  return ~extend_portable(~before, data, size);
}

uint32_t join_crc32c(uint32_t first, uint32_t second, uint64_t second_size) {
  uint32_t power = times_x(1u << 31, 8);
  for (; first && second_size; second_size >>= 1, power = multiply(power, power)) {
    if (second_size & 1) first = multiply(first, power);
  }
  return first ^ second;
}

}  // namespace feedline

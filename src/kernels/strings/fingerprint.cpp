#include "strings/fingerprint.h"

#include <utility>

namespace feedline::farmhash {
namespace {

FEEDLINE_INLINE uint64_t word(const uint8_t* at) { return load<uint64_t>(at); }

struct Pair {
  uint64_t low, high;
};

// Stirs 32 bytes into two seeds.
FEEDLINE_INLINE Pair stir(const uint8_t* at, uint64_t low, uint64_t high) {
  const uint64_t started = low + word(at), last = word(at + 24);
  const uint64_t sum = started + word(at + 8) + word(at + 16);
  return {sum + last, rotate_right(high + started + last, 21) + rotate_right(sum, 44) + started};
}

// Reads 32 bytes from each end, or 16 if the string has no more than 32.
uint64_t of_17_to_64(View bytes) {
  const uint8_t *start = bytes.data, *end = bytes.end();
  const uint64_t factor = kPrime2 + 2 * bytes.size;
  const bool is_short = bytes.size <= 32;
  const uint64_t a = word(start) * (is_short ? kPrime1 : kPrime2), b = word(start + 8);
  const uint64_t c = word(end - 8) * factor, d = word(end - 16) * kPrime2;
  const uint64_t left = rotate_right(a + b, 43) + rotate_right(c, 30) + d;
  const uint64_t outer = merge(left, a + rotate_right(b + kPrime2, 18) + c, factor);
  if (is_short) return outer;
  const uint64_t e = word(start + 16) * factor, f = word(start + 24);
  const uint64_t g = (left + word(end - 32)) * factor, h = (outer + word(end - 24)) * factor;
  return merge(rotate_right(e + f, 43) + rotate_right(g, 30) + h, e + rotate_right(f + a, 18) + g,
               factor);
}

// What is carried from one 64 bytes of a long string to the next.
struct State {
  uint64_t x, y, z;
  Pair v{}, w{};

  FEEDLINE_INLINE void absorb(const uint8_t* at, uint64_t factor, uint64_t weight) {
    x = rotate_right(x + y + v.low + word(at + 8), 37) * factor ^ w.high * weight;
    y = rotate_right(y + v.high + word(at + 48), 42) * factor + v.low * weight + word(at + 40);
    z = rotate_right(z + w.low, 33) * factor;
    v = stir(at, v.high * factor, x + w.low);
    w = stir(at + 32, z + w.high, y + word(at + 16));
    std::swap(x, z);
  }
};

uint64_t of_more_than_64(View bytes) {
  constexpr uint64_t kSeed = 81, kStart = kSeed * kPrime1 + 113;
  State state{kSeed * kPrime2 + word(bytes.data), kStart, fold(kStart * kPrime2 + 113) * kPrime2};
  for (const uint8_t* at = bytes.data; bytes.end() - at > 64; at += 64) {
    state.absorb(at, kPrime1, 1);
  }
  // The last 64 bytes may overlap those before them.
  auto& [x, y, z, v, w] = state;
  const uint64_t factor = kPrime1 + 2 * (z & 0xff);
  w.low += (bytes.size - 1) % 64;
  v.low += w.low;
  w.low += v.low;
  state.absorb(bytes.end() - 64, factor, 9);
  return merge(merge(v.low, w.low, factor) + fold(y) * kPrime0 + z,
               merge(v.high, w.high, factor) + x, factor);
}

}  // namespace

uint64_t of_more_than_16(View bytes) {
  return bytes.size <= 64 ? of_17_to_64(bytes) : of_more_than_64(bytes);
}

}  // namespace feedline::farmhash

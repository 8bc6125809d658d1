// The hashes behind TensorFlow's ids. Trained embeddings depend on every bit of them.
#pragma once

#include "base/bytes.h"

namespace feedline {
namespace farmhash {

constexpr uint64_t kPrime0 = 0xc3a5c85c97cb3127;
constexpr uint64_t kPrime1 = 0xb492b66fbe98f273;
constexpr uint64_t kPrime2 = 0x9ae16a3b2f90404f;

constexpr uint64_t rotate_right(uint64_t word, int bits) {
  return word >> bits | word << (64 - bits);
}

constexpr uint64_t fold(uint64_t word) { return word ^ word >> 47; }

// Makes one word of two.
constexpr uint64_t merge(uint64_t first, uint64_t second, uint64_t factor) {
  return fold((second ^ fold((first ^ second) * factor)) * factor) * factor;
}

uint64_t of_more_than_16(View bytes);

}  // namespace farmhash

// FarmHash's Fingerprint64. Most features are short, so those lengths are inlined.
FEEDLINE_INLINE uint64_t fingerprint(View bytes) {
  using namespace farmhash;
  const auto [data, size] = bytes;
  if (size > 16) return of_more_than_16(bytes);
  const uint64_t factor = kPrime2 + 2 * size;
  if (size >= 8) {
    const uint64_t head = load<uint64_t>(data) + kPrime2, tail = load<uint64_t>(data + size - 8);
    return merge(rotate_right(tail, 37) * factor + head, (rotate_right(head, 25) + tail) * factor,
                 factor);
  }
  if (size >= 4) {
    const uint64_t head = load<uint32_t>(data);
    return merge(size + (head << 3), load<uint32_t>(data + size - 4), factor);
  }
  if (size == 0) return kPrime2;
  const uint64_t head = data[0] + (data[size / 2] << 8), tail = size + (data[size - 1] << 2);
  return fold(head * kPrime2 ^ tail * kPrime0) * kPrime2;
}

// TensorFlow's FingerprintCat64: the fingerprint of `so_far` followed by `next`.
constexpr uint64_t extend_fingerprint(uint64_t so_far, uint64_t next) {
  using farmhash::fold;
  constexpr uint64_t kFactor = 0xc6a4a7935bd1e995;
  return fold(fold((so_far ^ kFactor ^ fold(next * kFactor) * kFactor) * kFactor) * kFactor);
}

}  // namespace feedline

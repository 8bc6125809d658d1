// Counter-based random numbers. Saved states depend on these values: they must never change.
#pragma once

#include "base/bytes.h"

namespace feedline {

// Output number `position` of the SplitMix64 generator that starts at `key`.
FEEDLINE_INLINE uint64_t random_at(uint64_t key, uint64_t position) {
  uint64_t bits = key + (position + 1) * 0x9e3779b97f4a7c15ull;
  bits = (bits ^ bits >> 30) * 0xbf58476d1ce4e5b9ull;
  bits = (bits ^ bits >> 27) * 0x94d049bb133111ebull;
  return bits ^ bits >> 31;
}

// A random number below `bound`. Scaling is as uniform as dividing, and several times as fast.
FEEDLINE_INLINE uint64_t random_below(uint64_t key, uint64_t position, uint64_t bound) {
  return static_cast<unsigned __int128>(random_at(key, position)) * bound >> 64;
}

}  // namespace feedline

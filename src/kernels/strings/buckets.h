// Reduces hashes to a number of buckets.
#pragma once

#include <cstdint>

namespace feedline {

// Multiplies by the count's reciprocal, since a division takes longer than hashing a short string.
class Buckets {
 public:
  // The count must be below 2**63. With 0 there are no buckets, and of() must not be called.
  explicit Buckets(uint64_t count = 0)
      : count_(count), reciprocal_(count ? UINT64_MAX / count : 0) {}

  explicit operator bool() const { return count_ != 0; }

  // Returns hash % count.
  int64_t of(uint64_t hash) const {
    const uint64_t quotient = static_cast<unsigned __int128>(hash) * reciprocal_ >> 64;
    const uint64_t rest = hash - quotient * count_;  // the quotient may be one too small
    return rest >= count_ ? rest - count_ : rest;
  }

 private:
  uint64_t count_, reciprocal_;
};

}  // namespace feedline

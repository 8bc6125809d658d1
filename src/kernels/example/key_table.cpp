#include "example/key_table.h"

#include <algorithm>

#include "base/random.h"

namespace feedline {

KeyTable::KeyTable(std::vector<std::string> keys) : keys_(std::move(keys)) {
  for (const std::string& key : keys_) {
    digests_.push_back(digest_of({reinterpret_cast<const uint8_t*>(key.data()), key.size()}));
  }
  int bits = 4;
  while (size_t{1} << bits < 16 * keys_.size()) ++bits;
  buckets_.resize(size_t{1} << bits);
  shift_ = 64 - bits;
  // A collision costs a mispredicted branch in every record, so try for a table without any.
  for (uint64_t attempt = 0; place_keys() && attempt < 16; ++attempt) {
    multiplier_ = random_at(0, attempt) | 1;
  }
}

// Puts each key in its bucket, and returns the number of collisions.
size_t KeyTable::place_keys() {
  std::fill(buckets_.begin(), buckets_.end(), keys_.size());
  size_t collisions = 0;
  for (size_t number = 0; number < keys_.size(); ++number) {
    size_t at = bucket_of(digests_[number]);
    for (; buckets_[at] != keys_.size(); at = (at + 1) & (buckets_.size() - 1)) ++collisions;
    buckets_[at] = number;
  }
  return collisions;
}

}  // namespace feedline

// Numbers a fixed set of keys. A look-up costs the same whatever order the keys come in.
#pragma once

#include <string>
#include <vector>

#include "base/bytes.h"

namespace feedline {

class KeyTable {
 public:
  // Keys are numbered from 0 in the order given, and must differ.
  explicit KeyTable(std::vector<std::string> keys);

  size_t size() const { return keys_.size(); }

  // The key's number, or size() if it is not in the table.
  FEEDLINE_INLINE size_t find(View key) const {
    const Digest digest = digest_of(key);
    for (size_t at = bucket_of(digest);; at = (at + 1) & (buckets_.size() - 1)) {
      const size_t number = buckets_[at];
      if (number == keys_.size()) return number;
      const Digest& known = digests_[number];
      if (FEEDLINE_LIKELY(known.head == digest.head && known.tail == digest.tail &&
                          known.size == digest.size) &&
          (key.size <= 16 || std::memcmp(keys_[number].data(), key.data, key.size) == 0)) {
        return number;
      }
    }
  }

 private:
  // A summary of a key. For keys of up to 16 bytes, equal digests mean equal keys.
  struct Digest {
    uint64_t head, tail;
    size_t size;
  };

  static FEEDLINE_INLINE Digest digest_of(View key) {
    if (key.size >= 8) {
      uint64_t head = load<uint64_t>(key.data);
      for (size_t at = 8; at + 8 < key.size; at += 8) {
        head = (head ^ head >> 29) * kOddConstant + load<uint64_t>(key.data + at);
      }
      return {head, load<uint64_t>(key.end() - 8), key.size};
    }
    if (key.size >= 4) return {load<uint32_t>(key.data), load<uint32_t>(key.end() - 4), key.size};
    if (key.size == 0) return {0, 0, 0};
    return {key.data[0] | uint64_t{key.data[key.size / 2]} << 8, key.end()[-1], key.size};
  }

  FEEDLINE_INLINE size_t bucket_of(const Digest& digest) const {
    return ((digest.head + digest.size) * kOddConstant ^ digest.tail) * multiplier_ >> shift_;
  }

  size_t place_keys();

  static constexpr uint64_t kOddConstant = 0x9e3779b97f4a7c15ull;

  std::vector<std::string> keys_;
  std::vector<Digest> digests_;
  std::vector<uint32_t> buckets_;
  uint64_t multiplier_ = kOddConstant;
  int shift_ = 0;
};

}  // namespace feedline

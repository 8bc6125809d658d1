// Numbers the words of a vocabulary, which may be too many for the cache.
#pragma once

#include <vector>

#include "strings/fingerprint.h"

namespace feedline {

// A table is immutable, so threads can share one.
class WordTable {
 public:
  static constexpr int64_t kAbsent = -1;

  // Copies the words, and numbers them from 0. A word that comes again keeps its first number.
  explicit WordTable(const std::vector<View>& words);

  size_t size() const { return starts_.size() - 1; }

  // Starts loading the slot that find() will look at first.
  void prefetch_slot(uint64_t hash) const { __builtin_prefetch(&slots_[hash & mask_]); }

  // The number of `word`, whose fingerprint is `hash`, or kAbsent.
  FEEDLINE_INLINE int64_t find(View word, uint64_t hash) const {
    return int64_t{slots_[place_of(word, hash)].number_after} - 1;
  }

 private:
  struct Slot {
    uint32_t check;         // the hash's high half, which saves comparing most other words
    uint32_t number_after;  // the word's number plus one; 0 in a free slot
  };

  View word_at(size_t number) const {
    return {text_.data() + starts_[number], starts_[number + 1] - starts_[number]};
  }

  // The slot that has the word, or the free one where it belongs.
  FEEDLINE_INLINE size_t place_of(View word, uint64_t hash) const {
    for (size_t at = hash & mask_;; at = (at + 1) & mask_) {
      const Slot slot = slots_[at];
      if (!slot.number_after ||
          (slot.check == hash >> 32 && word_at(slot.number_after - 1).text() == word.text())) {
        return at;
      }
    }
  }

  std::vector<uint8_t> text_;
  std::vector<size_t> starts_{0};
  std::vector<Slot> slots_;
  size_t mask_ = 1;
};

}  // namespace feedline

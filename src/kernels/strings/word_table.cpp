#include "strings/word_table.h"

#include <stdexcept>

namespace feedline {

WordTable::WordTable(const std::vector<View>& words) {
  if (words.size() >= UINT32_MAX) throw std::length_error("a vocabulary has under 2**32 words");
  // At least half of the slots stay free, so that a search for an unknown word ends soon.
  while (mask_ < 2 * words.size()) mask_ = 2 * mask_ + 1;
  slots_.resize(mask_ + 1);
  starts_.reserve(words.size() + 1);
  for (const View word : words) starts_.push_back(starts_.back() + word.size);
  text_.resize(starts_.back());
  for (size_t number = 0; number < words.size(); ++number) {
    const View word = words[number];
    copy_bytes(text_.data() + starts_[number], word.data, word.size);
    const uint64_t hash = fingerprint(word);
    Slot& slot = slots_[place_of(word, hash)];
    if (!slot.number_after) slot = {uint32_t(hash >> 32), uint32_t(number + 1)};
  }
}

}  // namespace feedline

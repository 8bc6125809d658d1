// Recognises and decodes, with one vector comparison, the entry of a feature that holds a single
// number. Most features of most Examples do.
#pragma once

#include <string>

#include "base/cpu.h"
#include "example/feature.h"

#if defined(__x86_64__)
#include <immintrin.h>
#endif

namespace feedline {

// Matches one key's entry, which is `0a E 0a K key 12 F list L 0a S value`. The lengths E, F, L and
// S grow with the value's size, and the rest is fixed.
class NumberPattern {
 public:
  // How many bytes must be readable where a match is tried.
  static constexpr size_t kBytes = 32;

  // Matches nothing.
  NumberPattern() = default;

  NumberPattern(const std::string& key, Kind kind) : is_float_(kind == Kind::kFloat) {
    const size_t size = key.size();
    if (size + 10 > kBytes) return;
    prefix_size_ = size + 10;
    smallest_entry_ = size + 8 + (is_float_ ? 4 : 1);
    sizes_ = is_float_ ? 1 : 8;
    const uint8_t head[] = {kFirstField, static_cast<uint8_t>(size + 8), kFirstField,
                            static_cast<uint8_t>(size)};
    const uint8_t tail[] = {kSecondField, 4, list_tag(kind), 2, kFirstField, 0};
    std::memcpy(fixed_, head, 4);
    std::memcpy(fixed_ + 4, key.data(), size);
    std::memcpy(fixed_ + 4 + size, tail, 6);
    std::memset(compared_, 0xff, prefix_size_);
    for (const size_t at : {size_t{1}, size + 5, size + 7, size + 9}) growing_[at] = 0xff;
  }

#if defined(__x86_64__)
  // If the entry at `at` matches and ends by `end`, writes its value to `column` and moves on.
  FEEDLINE_AVX2 FEEDLINE_INLINE bool decode(const uint8_t*& at, const uint8_t* end, uint8_t* column,
                                            size_t row) const {
    const size_t entry_size = at[1], size = entry_size + 2 - prefix_size_;
    if (entry_size - smallest_entry_ >= sizes_ || entry_size + 2 > static_cast<size_t>(end - at))
      return false;
    const uint8_t* next = at + 2 + entry_size;
    const __m256i expected =
        _mm256_add_epi8(vector(fixed_), _mm256_set1_epi8(size) & vector(growing_));
    if (!_mm256_testz_si256(vector(at) ^ expected, vector(compared_))) return false;
    if (is_float_) {
      std::memcpy(column + 4 * row, next - 4, 4);
    } else {
      uint64_t value;
      if (!read_short_varint(next, size, value)) return false;
      store(column + 8 * row, value);
    }
    at = next;
    return true;
  }
#endif

 private:
#if defined(__x86_64__)
  FEEDLINE_AVX2 static FEEDLINE_INLINE __m256i vector(const uint8_t* bytes) {
    return _mm256_loadu_si256(reinterpret_cast<const __m256i*>(bytes));
  }
#endif

  alignas(kBytes) uint8_t fixed_[kBytes] = {}, growing_[kBytes] = {}, compared_[kBytes] = {};
  size_t prefix_size_ = 0, smallest_entry_ = 0, sizes_ = 0;
  bool is_float_ = false;
};

}  // namespace feedline

// The cells of a CSV record, and what their text looks like.
#pragma once

#include <string>

#include "base/buffer.h"
#include "base/decimal.h"

#if defined(__SSE2__)
#include <emmintrin.h>
#endif

namespace feedline {

struct CsvDialect {
  uint8_t delimiter;
  bool quoted;
  uint8_t point;
  std::string missing;  // a text that stands for an empty cell
};

enum class CsvFault {
  kNone,
  kStrayQuote,
  kTextAfterQuote,
  kFieldCount,
  kMissing,
  kWrongType,
  kOutOfRange,
};

// Memory for cells that had to be unescaped, and so cannot point into their record. It is allocated
// when first used.
class CellArena {
 public:
  explicit CellArena(size_t capacity) : capacity_(capacity) {}

  // The text between a field's quotes, with each doubled quote made one.
  View unescape(View text);
  Buffer::Header* owner() const { return buffer_.header(); }

 private:
  size_t capacity_, used_ = 0;
  Buffer buffer_;
};

// Finds the first byte that is `one` or `other`. It reads many at a time, since a loop over a
// cell's bytes ends in a mispredicted branch.
FEEDLINE_INLINE const uint8_t* find_either(const uint8_t* at, const uint8_t* end, uint8_t one,
                                           uint8_t other) {
#if defined(__SSE2__)
  for (; end - at >= 16; at += 16) {
    const __m128i bytes = _mm_loadu_si128(reinterpret_cast<const __m128i*>(at));
    const __m128i equal =
        _mm_cmpeq_epi8(bytes, _mm_set1_epi8(one)) | _mm_cmpeq_epi8(bytes, _mm_set1_epi8(other));
    if (const int found = _mm_movemask_epi8(equal)) return at + __builtin_ctz(found);
  }
#endif
  constexpr uint64_t kOnes = 0x0101010101010101;
  // Of the bits that `zeros` sets, only the lowest is sure to mark a zero byte.
  const auto zeros = [](uint64_t word) { return (word - kOnes) & ~word & (kOnes << 7); };
  for (; end - at >= 8; at += 8) {
    const uint64_t word = load<uint64_t>(at);
    if (const uint64_t found = zeros(word ^ (kOnes * one)) | zeros(word ^ (kOnes * other))) {
      return at + __builtin_ctzll(found) / 8;
    }
  }
  while (at < end && *at != one && *at != other) ++at;
  return at;
}

// Calls visit(field, cell, is_in_arena) on each cell, until it returns a fault. `field` ends as the
// number of fields, or as the one at fault. The arena needs room for the record.
template <typename Visit>
FEEDLINE_INLINE CsvFault for_each_cell(View record, const CsvDialect& dialect, CellArena& arena,
                                       size_t& field, Visit&& visit) {
  const uint8_t *at = record.data, *const end = record.end();
  const uint8_t delimiter = dialect.delimiter, quote = dialect.quoted ? '"' : delimiter;
  for (field = 0;; ++at) {
    View cell{at, 0};
    bool is_escaped = false;
    if (dialect.quoted && at < end && *at == '"') {
      for (cell.data = ++at;; ++at, is_escaped = true) {
        at = static_cast<const uint8_t*>(std::memchr(at, '"', end - at));
        if (!at) return CsvFault::kStrayQuote;
        if (++at == end || *at != '"') break;
      }
      if (at < end && *at != delimiter) return CsvFault::kTextAfterQuote;
      cell.size = at - 1 - cell.data;
      if (is_escaped) cell = arena.unescape(cell);
    } else {
      at = find_either(at, end, delimiter, quote);
      if (at < end && *at != delimiter) return CsvFault::kStrayQuote;
      cell.size = at - cell.data;
    }
    if (const CsvFault fault = visit(field, cell, is_escaped); fault != CsvFault::kNone)
      return fault;
    ++field;
    if (at == end) return CsvFault::kNone;
  }
}

FEEDLINE_INLINE View trimmed(View cell) {
  const auto is_space = [](uint8_t byte) { return byte == ' ' || (byte >= '\t' && byte <= '\r'); };
  while (cell.size && is_space(*cell.data)) ++cell.data, --cell.size;
  while (cell.size && is_space(cell.end()[-1])) --cell.size;
  return cell;
}

// What a cell's text looks like. Each is one bit, so that a column's spellings can be joined.
enum Spelling : unsigned {
  kEmpty = 1,
  kInteger = 2,
  kLongInteger = 4,  // it fits int64, but a double could round it
  kFraction = 8,
  kBareExponent = 16,  // 12e3, which may be a hexadecimal id
  kNonFinite = 32,
  kCode = 64,         // digits that no number keeps: 007, +4930, too many, or out of range
  kOtherPoint = 128,  // a number, if the decimal point is the other of '.' and ','
  kText = 256,
};

// The spelling of a number that is written as an integer.
FEEDLINE_INLINE Spelling spelling_of_integer(const Decimal& number) {
  if (number.has_leading_zero || number.has_plus || number.exponent ||
      !fits_signed(number.mantissa, number.is_negative, 64)) {
    return kCode;
  }
  return number.mantissa > uint64_t{1} << 53 ? kLongInteger : kInteger;
}

Spelling spelling_of(View cell, const CsvDialect& dialect);

}  // namespace feedline

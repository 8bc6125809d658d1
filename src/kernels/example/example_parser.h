// Parses serialized Examples into one column for each requested feature.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "base/buffer.h"
#include "example/feature.h"
#include "example/key_table.h"
#include "example/number_pattern.h"
#include "strings/buckets.h"

namespace feedline {

enum class Layout : uint8_t {
  kFixed,   // `width` values for each record
  kList,    // any multiple of `width` values, one record's after another's
  kPadded,  // any multiple of `width` values, padded to the longest record's
};

struct FeatureRequest {
  std::string key;
  Kind kind;
  Layout layout;
  size_t width;
  // A serialized Feature: the default of a fixed layout, or the one value that pads.
  std::optional<std::string> filler;
  // If there are any, the feature is one string, and its column holds that string's hash bucket.
  Buckets buckets{};

  Kind column_kind() const { return buckets ? Kind::kInt64 : kind; }
  // Whether its declared shape sets the size of its column.
  bool is_wide() const { return layout == Layout::kFixed && width > 1; }
};

enum class ParseFault { kNotAnExample, kMalformedFeature, kMissing, kWrongKind, kWrongCount };

struct ParseFailure {
  size_t row;
  ParseFault fault;
  size_t request;
  Kind found_kind;
  size_t found_count;
};

struct ParsedColumn {
  Buffer values;       // Views, for byte strings: they point into the records or the batch
  Buffer splits;       // rows + 1 offsets into the values, for the list layout
  size_t count = 0;    // of all values, padding included
  size_t longest = 0;  // the most values in one row
  std::vector<FeatureValues> pending;  // each row's list, found but not yet decoded
};

// What is known about one key while a batch is parsed.
struct KeyState {
  View feature;  // in the current record
  const NumberPattern* pattern;
  uint8_t* column;      // where the pattern's values go; null if the key has none
  KeyState* successor;  // the key with a pattern that came next the last time
};

// The result of parsing a batch, in which a failed row holds zeros or nothing. The same parser can
// use it again, which saves allocating its memory.
struct ParsedBatch {
  size_t rows = 0;
  std::vector<ParsedColumn> columns;
  std::vector<ParseFailure> failures;
  Scratch scratch;
  std::vector<KeyState> keys;  // by number; the last stands for every key that nobody asked for
  bool uses_patterns = false;
  // Whether the wide columns were only checked, and have no values. It is so if they would be far
  // larger than the records, and a row has failed.
  bool omits_wide = false;
};

// Parses batches of Examples. A parser is immutable, so threads can share one.
class ExampleParser {
 public:
  explicit ExampleParser(std::vector<FeatureRequest> requests);

  const std::vector<FeatureRequest>& requests() const { return requests_; }
  void parse(const View* records, size_t rows, ParsedBatch& batch) const;

 private:
  // A request and the number of its key. Routes are grouped by how they are decoded, since most
  // features are single values.
  struct Route {
    uint32_t request, key;
  };

  bool outgrows(const View* records, size_t rows) const;
  void parse_rows(const View* records, size_t rows, ParsedBatch& batch) const;
  void prepare(size_t rows, ParsedBatch& batch) const;
  // `upcoming` is a later record, to bring into the cache meanwhile.
  bool parse_row(View record, size_t row, View upcoming, ParsedBatch& batch) const;
  bool find_features(View record, size_t row, View upcoming, ParsedBatch& batch) const;
  bool find_entries(View entries, ParsedBatch& batch) const;
#if defined(__x86_64__)
  FEEDLINE_AVX2 bool decode_entries(View entries, size_t row, ptrdiff_t ahead,
                                    ParsedBatch& batch) const;
#endif
  bool find_entry(const uint8_t*& at, const uint8_t* end, ParsedBatch& batch, size_t& number) const;
  bool find_irregular_entry(View entry, ParsedBatch& batch) const;
  bool parse_feature(Route route, size_t row, ParsedBatch& batch) const;
  void put_string(View string, size_t request, size_t row, ParsedBatch& batch) const;
  void clear_row(size_t row, ParsedBatch& batch) const;
  void decode_lists(size_t request, ParsedBatch& batch) const;

  std::vector<FeatureRequest> requests_;
  KeyTable keys_;
  std::vector<Route> single_floats_, single_ints_, single_strings_, others_;
  std::vector<Route> patterned_;         // the single numbers whose key nothing else reads
  std::vector<NumberPattern> patterns_;  // by key number
  double wide_bytes_ = 0;  // of one row's wide columns; no integer type holds every declared size
};

}  // namespace feedline

// Parses serialized Examples into one column for each requested feature.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "buffer.h"
#include "feature.h"
#include "key_table.h"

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

// A failed row holds zeros or nothing. A batch can be used again, and keeps its memory.
struct ParsedBatch {
  size_t rows = 0;
  std::vector<ParsedColumn> columns;
  std::vector<ParseFailure> failures;
  Scratch scratch;
  std::vector<View> features;  // of the current record, by key number
};

// Immutable, so threads can share one.
class ExampleParser {
 public:
  explicit ExampleParser(std::vector<FeatureRequest> requests);

  const std::vector<FeatureRequest>& requests() const { return requests_; }
  void parse(const View* records, size_t rows, ParsedBatch& batch) const;

 private:
  // The requests by how they are decoded. Most features are single numbers.
  struct Route {
    uint32_t request, key;
  };

  bool find_features(View record, ParsedBatch& batch) const;
  bool find_irregular_entry(View entry, ParsedBatch& batch) const;
  bool parse_row(View record, size_t row, ParsedBatch& batch) const;
  bool parse_feature(Route route, size_t row, ParsedBatch& batch) const;
  void clear_row(size_t row, ParsedBatch& batch) const;
  void decode_lists(size_t request, ParsedBatch& batch) const;

  std::vector<FeatureRequest> requests_;
  KeyTable keys_;
  std::vector<Route> single_floats_, single_ints_, others_;
};

}  // namespace feedline

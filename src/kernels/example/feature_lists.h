// The feature lists of SequenceExamples, and the entries of any Example's maps.
#pragma once

#include <string>

#include "base/buffer.h"
#include "example/example_parser.h"

namespace feedline {

// Calls visit(key, value) on each entry of the maps in the record's fields with this tag: its
// Features (kFirstField) or its FeatureLists (kSecondField). False if the record is malformed.
template <typename Visit>
bool for_each_entry(View record, uint8_t map_tag, Scratch& scratch, Visit&& visit) {
  const auto read_entry = [&](const wire::Field& entry) {
    if (entry.tag != kFirstField) return true;
    View key, value;
    std::vector<uint8_t>* joined = nullptr;  // a value may come in several pieces
    const auto read_part = [&](const wire::Field& part) {
      if (part.tag == kFirstField) key = part.value;
      if (part.tag != kSecondField) return true;
      if (!value.data) return value = part.value, true;
      if (!joined) joined = &scratch.emplace_front(value.data, value.end());
      joined->insert(joined->end(), part.value.data, part.value.end());
      value = {joined->data(), joined->size()};
      return true;
    };
    return wire::for_each_field(entry.value, read_part) && visit(key, value);
  };
  return wire::for_each_field(record, [&](const wire::Field& map) {
    return map.tag != map_tag || wire::for_each_field(map.value, read_entry);
  });
}

// Appends the values of each of a FeatureList's steps. False if it is malformed.
bool find_steps(View list, Scratch& scratch, std::vector<FeatureValues>& steps);

// Decodes the steps' values, one step's after another's. Returns the first malformed step, if any.
std::optional<size_t> decode_steps(const std::vector<FeatureValues>& steps, Kind kind,
                                   Buffer& values, std::vector<int64_t>& splits);

struct ListRequest {
  std::string key;
  Kind kind;
  bool is_required;
};

struct ParsedList {
  Buffer values;                     // Views, for byte strings
  std::vector<int64_t> step_splits;  // where each step's values start
  std::vector<int64_t> row_splits;   // where each record's steps start
};

// Parses the requested feature lists. Stops at the first failure, whose `found_count` is the number
// of the step. A step with no kind is empty.
std::optional<ParseFailure> parse_feature_lists(const std::vector<View>& records,
                                                const std::vector<ListRequest>& requests,
                                                Scratch& scratch, std::vector<ParsedList>& lists);

}  // namespace feedline

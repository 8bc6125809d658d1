#include "example/feature_lists.h"

#include <algorithm>

namespace feedline {

bool find_steps(View list, Scratch& scratch, std::vector<FeatureValues>& steps) {
  return wire::for_each_field(list, [&](const wire::Field& field) {
    return field.tag != kFirstField || find_values(field.value, scratch, steps.emplace_back());
  });
}

std::optional<size_t> decode_steps(const std::vector<FeatureValues>& steps, Kind kind,
                                   Buffer& values, std::vector<int64_t>& splits) {
  splits.assign(1, 0);
  for (const FeatureValues& step : steps) splits.push_back(splits.back() + step.count);
  values = Buffer(checked_product(splits.back(), value_size(kind)));
  for (size_t at = 0; at < steps.size(); ++at) {
    uint8_t* to = values.data() + splits[at] * value_size(kind);
    if (steps[at].count && (steps[at].kind != kind || !decode_values(steps[at], to))) return at;
  }
  return std::nullopt;
}

std::optional<ParseFailure> parse_feature_lists(const std::vector<View>& records,
                                                const std::vector<ListRequest>& requests,
                                                Scratch& scratch, std::vector<ParsedList>& lists) {
  lists.assign(requests.size(), {{}, {}, {0}});
  std::vector<std::vector<FeatureValues>> steps(requests.size());
  std::vector<std::optional<View>> found;
  for (size_t row = 0; row < records.size(); ++row) {
    found.assign(requests.size(), std::nullopt);
    const auto note = [&](View key, View list) {
      for (size_t index = 0; index < requests.size(); ++index) {
        if (key.text() == requests[index].key) found[index] = list;
      }
      return true;
    };
    if (!for_each_entry(records[row], kSecondField, scratch, note)) {
      return ParseFailure{row, ParseFault::kNotAnExample, 0, Kind::kNone, 0};
    }
    for (size_t index = 0; index < requests.size(); ++index) {
      const size_t first = steps[index].size();
      const auto failure = [&](ParseFault fault, Kind kind = Kind::kNone, size_t step = 0) {
        return ParseFailure{row, fault, index, kind, step};
      };
      if (!found[index] && requests[index].is_required) return failure(ParseFault::kMissing);
      if (found[index] && !find_steps(*found[index], scratch, steps[index])) {
        return failure(ParseFault::kMalformedFeature);
      }
      for (size_t at = first; at < steps[index].size(); ++at) {
        const Kind kind = steps[index][at].kind;
        if (kind != Kind::kNone && kind != requests[index].kind) {
          return failure(ParseFault::kWrongKind, kind, at - first);
        }
      }
      lists[index].row_splits.push_back(steps[index].size());
    }
  }
  for (size_t index = 0; index < requests.size(); ++index) {
    auto& [values, step_splits, rows] = lists[index];
    if (const auto step = decode_steps(steps[index], requests[index].kind, values, step_splits)) {
      const size_t row = std::upper_bound(rows.begin(), rows.end(), *step) - rows.begin() - 1;
      return ParseFailure{row, ParseFault::kMalformedFeature, index, Kind::kNone, 0};
    }
  }
  return std::nullopt;
}

}  // namespace feedline

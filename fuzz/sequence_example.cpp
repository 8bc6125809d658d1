// Any bytes parse without a fault, and a record's lists are the same wherever it is in a batch.
#include <algorithm>

#include "check.h"
#include "example/feature_lists.h"

using namespace feedline;

namespace {

std::string values_of_row(const ParsedList& list, Kind kind, size_t row) {
  std::string all;
  for (int64_t step = list.row_splits.at(row); step < list.row_splits.at(row + 1); ++step) {
    for (int64_t at = list.step_splits.at(step); at < list.step_splits.at(step + 1); ++at) {
      const size_t size = value_size(kind);
      all += kind == Kind::kBytes ? list.values.data<View>()[at].text()
                                  : std::string_view(list.values.data<char>() + at * size, size);
    }
    all += '|';
  }
  return all;
}

}  // namespace

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  const View record{data, size};
  for (const Kind kind : {Kind::kBytes, Kind::kFloat, Kind::kInt64}) {
    const std::vector<ListRequest> requests = {{"", kind, false}, {"a", kind, false}};
    Scratch scratch;
    std::vector<ParsedList> lists;
    if (const auto failure = parse_feature_lists({record, {}, record}, requests, scratch, lists)) {
      CHECK(failure->row == 0 && failure->request < requests.size());
      continue;
    }
    for (const ParsedList& list : lists) {
      CHECK(std::is_sorted(list.step_splits.begin(), list.step_splits.end()));
      CHECK(values_of_row(list, kind, 0) == values_of_row(list, kind, 2));
      CHECK(values_of_row(list, kind, 1).empty());
    }
  }
  return 0;
}

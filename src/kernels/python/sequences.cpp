// Feature lists, whole Examples without a description, and runs of varints.
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include "example/feature_lists.h"
#include "python/parsed.h"

namespace feedline::python {
namespace {

nb::object parse_lists(nb::handle record_objects,
                       const std::vector<std::tuple<nb::bytes, Kind, bool>>& wanted) {
  std::vector<ListRequest> requests;
  for (const auto& [key, kind, is_required] : wanted)
    requests.push_back({to_string(key), kind, is_required});
  const std::vector<View> records = views_of(record_objects);
  size_t work = 0;
  for (const View record : records) work += record.size + 64;
  Scratch scratch;
  std::vector<ParsedList> lists;
  std::optional<ParseFailure> failure;
  {
    const ReleaseGil released(work >= kBytesWorthReleasing);
    failure = parse_feature_lists(records, requests, scratch, lists);
  }
  if (failure) return describe(*failure);
  nb::list results;
  BytesMaker maker;
  for (size_t index = 0; index < lists.size(); ++index) {
    auto& [values, step_splits, row_splits] = lists[index];
    results.append(nb::make_tuple(
        feature_array(std::move(values), requests[index].kind, {step_splits.back()}, maker),
        to_indices(step_splits), to_indices(row_splits)));
  }
  maker.finish();
  return results;
}

// Decodes every entry of one of a record's two maps.
class MapDecoder {
 public:
  bool decode(View record, uint8_t map_tag, nb::dict& to) {
    return for_each_entry(record, map_tag, scratch_, [&](View key, View value) {
      const bool is_list = map_tag == kSecondField;
      steps_.assign(!is_list, {});
      if (is_list ? !find_steps(value, scratch_, steps_)
                  : !find_values(value, scratch_, steps_[0])) {
        return false;
      }
      Kind kind = Kind::kNone;
      for (const FeatureValues& step : steps_) {
        if (step.count || kind == Kind::kNone) kind = step.kind;
      }
      Buffer values;
      if (decode_steps(steps_, kind, values, splits_)) return false;
      const nb::bytes name(key.data, key.size);
      const nb::object array =
          kind == Kind::kNone ? nb::none()
                              : feature_array(std::move(values), kind, {splits_.back()}, maker_);
      if (is_list) {
        to[name] = nb::make_tuple(array, to_indices(splits_));
      } else if (kind != Kind::kNone || !to.contains(name)) {
        to[name] = array;
      }
      maker_.finish();  // now, since a later entry with this key frees the array
      return true;
    });
  }

 private:
  Scratch scratch_;
  std::vector<FeatureValues> steps_;
  std::vector<int64_t> splits_;
  BytesMaker maker_;
};

nb::object decode_whole(nb::bytes record_object) {
  const View record = view_of_bytes(record_object);
  // With nothing asked for by name, only its shape tells an Example from another message.
  const bool has_only_maps = wire::for_each_field(record, [](const wire::Field& map) {
    return (map.tag == kFirstField || map.tag == kSecondField) &&
           wire::for_each_field(map.value,
                                [](const wire::Field& entry) { return entry.tag == kFirstField; });
  });
  nb::dict features, lists;
  MapDecoder decoder;
  if (has_only_maps && decoder.decode(record, kFirstField, features) &&
      decoder.decode(record, kSecondField, lists)) {
    return nb::make_tuple(features, lists);
  }
  return nb::none();
}

}  // namespace

void bind_sequences(nb::module_& module) {
  module.def("parse_feature_lists", parse_lists);
  module.def("decode_whole_example", decode_whole);
}

}  // namespace feedline::python

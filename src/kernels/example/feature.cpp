#include "example/feature.h"

namespace feedline {
namespace {

bool is_whole_run(Kind kind, View run) {
  return kind == Kind::kFloat ? run.size % 4 == 0 : run.size == 0 || run.end()[-1] < 0x80;
}

// Adds one list's values to `joined`. An unpacked number has the same bytes as a packed one.
bool append_list(Kind kind, View list, std::vector<uint8_t>& joined) {
  const auto append = [&](View bytes) { joined.insert(joined.end(), bytes.data, bytes.end()); };
  if (kind == Kind::kBytes) append(list);
  const uint64_t unpacked = wire::tag(1, kind == Kind::kFloat ? wire::kFixed32 : wire::kVarint);
  return wire::for_each_field(list, [&](const wire::Field& field) {
    if (field.tag >> 3 != 1) return true;
    // Values of another wire type would vanish as unknown fields.
    if (kind == Kind::kBytes) return field.tag == kFirstField;
    append(field.value);
    return (field.tag == kFirstField || field.tag == unpacked) && is_whole_run(kind, field.value);
  });
}

// Joins a Feature's lists by protobuf's rules: one of the same kind appends, and one of another
// kind replaces.
bool join_lists(View feature, Scratch& scratch, FeatureValues& values) {
  std::vector<uint8_t>& joined = scratch.emplace_front();
  values.kind = Kind::kNone;
  const bool sound = wire::for_each_field(feature, [&](const wire::Field& field) {
    const Kind kind = kind_of_tag(field.tag);
    if (kind == Kind::kNone) return true;
    if (kind != values.kind) joined.clear();
    values.kind = kind;
    return append_list(kind, field.value, joined);
  });
  values.encoded = {joined.data(), joined.size()};
  return sound;
}

// Finds the values of a Feature in the usual form: one list and, for numbers, at most one packed
// run in it.
bool find_plain_list(View feature, FeatureValues& values) {
  View list;
  values.kind = feature.size ? kind_of_tag(feature.data[0]) : Kind::kNone;
  if (values.kind == Kind::kNone || !wire::is_only_field(feature, feature.data[0], list)) {
    return false;
  }
  values.encoded = list;
  return values.kind == Kind::kBytes || !list.size ||
         (wire::is_only_field(list, kFirstField, values.encoded) &&
          is_whole_run(values.kind, values.encoded));
}

}  // namespace

bool find_values(View feature, Scratch& scratch, FeatureValues& values) {
  if (!find_plain_list(feature, values) && !join_lists(feature, scratch, values)) return false;
  values.count = 0;
  if (values.kind == Kind::kInt64) values.count = count_varints(values.encoded);
  if (values.kind == Kind::kFloat) values.count = values.encoded.size / 4;
  if (values.kind != Kind::kBytes) return true;
  return wire::for_each_field(values.encoded, [&](const wire::Field& field) {
    values.count += field.tag == kFirstField;
    return field.tag == kFirstField || field.tag >> 3 != 1;
  });
}

bool decode_values(const FeatureValues& values, void* to) {
  if (values.kind == Kind::kInt64) return decode_varints(values.encoded, static_cast<int64_t*>(to));
  if (values.kind == Kind::kFloat) {
    copy_bytes(to, values.encoded.data, values.encoded.size);
    return true;
  }
  View* next = static_cast<View*>(to);
  return wire::for_each_field(values.encoded, [&](const wire::Field& field) {
    if (field.tag == kFirstField) *next++ = field.value;
    return true;
  });
}

}  // namespace feedline

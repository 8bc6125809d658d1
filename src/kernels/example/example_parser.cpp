#include "example/example_parser.h"

#include <algorithm>
#include <set>
#include <stdexcept>

#include "strings/fingerprint.h"

namespace feedline {
namespace {

// A key's `feature` points at this byte once its value has been written to its column.
const uint8_t kDecoded = 0;

// Wide columns up to both of these sizes are allocated before any record is checked.
constexpr double kTrustedRowBytes = 16 << 10, kTrustedBatchBytes = 16 << 20;
// A record's values take at most half this many times its bytes.
constexpr double kTrustedGrowth = 16;

std::vector<std::string> distinct_keys(const std::vector<FeatureRequest>& requests) {
  std::set<std::string> keys;
  for (const FeatureRequest& request : requests) keys.insert(request.key);
  return {keys.begin(), keys.end()};
}

void check_filler(const FeatureRequest& request) {
  if (!request.filler) return;
  Scratch scratch;
  FeatureValues values;
  const size_t count = request.layout == Layout::kFixed ? request.width : 1;
  if (!find_values(view_of(*request.filler), scratch, values) || values.kind != request.kind ||
      values.count != count) {
    throw std::invalid_argument("the filler of '" + request.key + "' does not fit it");
  }
}

// The four bytes that start a Feature of one packed run of `size` bytes.
constexpr uint32_t packed_prefix(Kind kind, uint32_t size) {
  return list_tag(kind) | (size + 2) << 8 | uint32_t{kFirstField} << 16 | size << 24;
}

FEEDLINE_INLINE bool decode_single_float(View feature, uint8_t* to) {
  if (feature.size != 8 || load<uint32_t>(feature.data) != packed_prefix(Kind::kFloat, 4)) {
    return false;
  }
  std::memcpy(to, feature.data + 4, 4);
  return true;
}

// Decodes a Feature of one integer. May read up to three bytes before the Feature; find_entry
// leaves at least that many.
FEEDLINE_INLINE bool decode_single_int(View feature, uint64_t* to) {
  const size_t size = feature.size - 4;
  if (size - 1 >= kMaxVarintBytes ||
      load<uint32_t>(feature.data) != packed_prefix(Kind::kInt64, size)) {
    return false;
  }
  if (FEEDLINE_LIKELY(size <= 8)) return read_short_varint(feature.end(), size, *to);
  const uint64_t word = load<uint64_t>(feature.data + 4);
  const uint64_t ninth = feature.data[12], last = feature.end()[-1];
  *to = join_septets(word) | (ninth & 0x7f) << 56 | (size == 10 ? last << 63 : 0);
  return (word & kTopBits) == kTopBits && last < 0x80 && (size == 9 || ninth >= 0x80);
}

// Decodes a Feature of one string, if all its lengths take one byte.
FEEDLINE_INLINE bool decode_single_string(View feature, View& string) {
  const size_t size = feature.size - 4;
  if (size > 125 || load<uint32_t>(feature.data) != packed_prefix(Kind::kBytes, size)) return false;
  string = {feature.data + 4, size};
  return true;
}

void pad(uint8_t* to, size_t count, const uint8_t* value, size_t size) {
  if (std::all_of(value, value + size, [](uint8_t byte) { return byte == 0; })) {
    std::memset(to, 0, count * size);
  } else if (size == 4) {
    std::fill_n(reinterpret_cast<uint32_t*>(to), count, load<uint32_t>(value));
  } else if (size == 8) {
    std::fill_n(reinterpret_cast<uint64_t*>(to), count, load<uint64_t>(value));
  } else {
    std::fill_n(reinterpret_cast<View*>(to), count, load<View>(value));
  }
}

}  // namespace

ExampleParser::ExampleParser(std::vector<FeatureRequest> requests)
    : requests_(std::move(requests)), keys_(distinct_keys(requests_)) {
  std::vector<size_t> uses(keys_.size());
  for (uint32_t index = 0; index < requests_.size(); ++index) {
    const FeatureRequest& request = requests_[index];
    check_filler(request);
    if (request.is_wide()) wide_bytes_ += 1.0 * request.width * value_size(request.kind);
    const bool single = request.layout == Layout::kFixed && request.width == 1;
    if (request.buckets && !(single && request.kind == Kind::kBytes)) {
      throw std::invalid_argument("'" + request.key + "' is not one string to hash");
    }
    auto& routes = !single                        ? others_
                   : request.kind == Kind::kFloat ? single_floats_
                   : request.kind == Kind::kInt64 ? single_ints_
                                                  : single_strings_;
    routes.push_back({index, static_cast<uint32_t>(keys_.find(view_of(request.key)))});
    ++uses[routes.back().key];
  }
  patterns_.resize(keys_.size() + 1);
  for (const auto* routes : {&single_floats_, &single_ints_}) {
    for (const Route route : *routes) {
      if (uses[route.key] > 1) continue;
      patterns_[route.key] = {requests_[route.request].key, requests_[route.request].kind};
      patterned_.push_back(route);
    }
  }
}

// Notes where the next entry's Feature lies, and moves past the entry. If the entry has the usual
// form (a key, then a Feature, together under 128 bytes), sets `number` to the key's number.
FEEDLINE_INLINE bool ExampleParser::find_entry(const uint8_t*& at, const uint8_t* end,
                                               ParsedBatch& batch, size_t& number) const {
  if (FEEDLINE_LIKELY(end - at >= 8)) {
    const size_t entry_size = at[1], key_size = at[3], feature_size = entry_size - key_size - 4;
    if (FEEDLINE_LIKELY((load<uint32_t>(at) & 0x80ff80ff) == 0x000a000a &&
                        entry_size + 2 <= static_cast<size_t>(end - at) &&
                        key_size + 5 <= entry_size &&
                        load<uint16_t>(at + 4 + key_size) == (kSecondField | feature_size << 8) &&
                        kind_of_tag(at[6 + key_size]) != Kind::kNone)) {
      number = keys_.find({at + 4, key_size});
      batch.keys[number].feature = {at + 6 + key_size, feature_size};
      at += 2 + entry_size;
      return true;
    }
  }
  wire::Field field;
  const uint8_t* next = at;
  if (!wire::read_field(next, end, field)) return false;
  at = next;
  return field.tag != kFirstField || find_irregular_entry(field.value, batch);
}

bool ExampleParser::find_entries(View entries, ParsedBatch& batch) const {
  size_t number;
  for (const uint8_t* at = entries.data; at < entries.end();) {
    if (!find_entry(at, entries.end(), batch, number)) return false;
  }
  return true;
}

#if defined(__x86_64__)
// Like find_entries, but expects the keys in the last record's order, and decodes single numbers on
// the way.
FEEDLINE_AVX2 bool ExampleParser::decode_entries(View entries, size_t row, ptrdiff_t ahead,
                                                 ParsedBatch& batch) const {
  const uint8_t *at = entries.data, *end = entries.end();
  KeyState* const keys = batch.keys.data();
  KeyState* previous = keys + keys_.size();
  while (at < end) {
    // Prefetches one cache line for each entry, since a burst of prefetches stalls.
    __builtin_prefetch(reinterpret_cast<void*>(reinterpret_cast<uintptr_t>(at) + ahead));
    KeyState* expected = previous->successor;
    if (FEEDLINE_LIKELY(static_cast<size_t>(end - at) >= NumberPattern::kBytes &&
                        expected->pattern->decode(at, end, expected->column, row))) {
      expected->feature = {&kDecoded, 0};
      previous = expected;
      continue;
    }
    size_t number = keys_.size();
    if (!find_entry(at, end, batch, number)) return false;
    if (keys[number].column) previous = previous->successor = keys + number;
  }
  return true;
}
#endif

// Notes where each key's last Feature lies. A Feature with no kind does not hide an earlier one.
bool ExampleParser::find_features(View record, [[maybe_unused]] size_t row, View upcoming,
                                  ParsedBatch& batch) const {
  for (KeyState& key : batch.keys) key.feature = {};
  return wire::for_each_field(record, [&](const wire::Field& field) {
    if (field.tag != kFirstField) return true;
#if defined(__x86_64__)
    if (batch.uses_patterns) {
      const uintptr_t here = reinterpret_cast<uintptr_t>(record.data);
      return decode_entries(field.value, row, reinterpret_cast<uintptr_t>(upcoming.data) - here,
                            batch);
    }
#endif
    prefetch(upcoming.data, std::min<size_t>(upcoming.size, 1024));
    return find_entries(field.value, batch);
  });
}

// Reads an entry of any form: its fields may come in any order, and its value in several pieces.
bool ExampleParser::find_irregular_entry(View entry, ParsedBatch& batch) const {
  View key, feature;
  size_t pieces = 0;
  if (!wire::for_each_field(entry, [&](const wire::Field& field) {
        if (field.tag == kFirstField) key = field.value;
        if (field.tag == kSecondField) feature = field.value, ++pieces;
        return true;
      })) {
    return false;
  }
  const size_t number = keys_.find(key);
  if (number == keys_.size()) return true;
  if (pieces > 1) {
    constexpr size_t kLead = 4;  // for decode_single_int
    std::vector<uint8_t>& joined = batch.scratch.emplace_front(kLead);
    if (!wire::for_each_field(entry, [&](const wire::Field& field) {
          if (field.tag != kSecondField) return true;
          joined.insert(joined.end(), field.value.data, field.value.end());
          return wire::for_each_field(field.value, [](const wire::Field&) { return true; });
        })) {
      return false;
    }
    feature = {joined.data() + kLead, joined.size() - kLead};
  }
  const bool has_no_kind = wire::for_each_field(
      feature, [](const wire::Field& field) { return kind_of_tag(field.tag) == Kind::kNone; });
  if (!has_no_kind) batch.keys[number].feature = feature;
  return true;
}

FEEDLINE_INLINE void ExampleParser::put_string(View string, size_t request, size_t row,
                                               ParsedBatch& batch) const {
  const Buffer& values = batch.columns[request].values;
  if (const Buckets& buckets = requests_[request].buckets) {
    values.data<int64_t>()[row] = buckets.of(fingerprint(string));
  } else {
    values.data<View>()[row] = string;
  }
}

bool ExampleParser::parse_feature(Route route, size_t row, ParsedBatch& batch) const {
  const FeatureRequest& request = requests_[route.request];
  ParsedColumn& column = batch.columns[route.request];
  const bool fixed = request.layout == Layout::kFixed;
  FeatureValues values;
  const auto fail = [&](ParseFault fault) {
    batch.failures.push_back({row, fault, route.request, values.kind, values.count});
    return false;
  };

  View feature = batch.keys[route.key].feature;
  if (!feature.data) {
    if (!fixed) return true;
    if (!request.filler) return fail(ParseFault::kMissing);
    if (batch.omits_wide && request.is_wide()) return true;
    feature = view_of(*request.filler);
  }
  if (!find_values(feature, batch.scratch, values)) return fail(ParseFault::kMalformedFeature);
  if (values.kind != request.kind) return fail(ParseFault::kWrongKind);
  if (fixed) {
    if (values.count != request.width) return fail(ParseFault::kWrongCount);
    if (batch.omits_wide && request.is_wide()) return true;
    if (View string; request.buckets) {
      if (!decode_values(values, &string)) return fail(ParseFault::kMalformedFeature);
      put_string(string, route.request, row, batch);
      return true;
    }
    uint8_t* to = column.values.data() + row * request.width * value_size(request.kind);
    return decode_values(values, to) || fail(ParseFault::kMalformedFeature);
  }
  if (request.width != 1 && (request.width ? values.count % request.width : values.count)) {
    return fail(ParseFault::kWrongCount);
  }
  column.pending[row] = values;
  return true;
}

bool ExampleParser::parse_row(View record, size_t row, View upcoming, ParsedBatch& batch) const {
  if (!find_features(record, row, upcoming, batch)) {
    batch.failures.push_back({row, ParseFault::kNotAnExample, 0, Kind::kNone, 0});
    return false;
  }
  const KeyState* const keys = batch.keys.data();
  const ParsedColumn* const columns = batch.columns.data();
  for (const Route route : single_floats_) {
    const View& feature = keys[route.key].feature;
    if (FEEDLINE_LIKELY(feature.data == &kDecoded)) continue;
    if (decode_single_float(feature, columns[route.request].values.data() + 4 * row)) continue;
    if (!parse_feature(route, row, batch)) return false;
  }
  for (const Route route : single_ints_) {
    const View& feature = keys[route.key].feature;
    if (FEEDLINE_LIKELY(feature.data == &kDecoded)) continue;
    if (decode_single_int(feature, columns[route.request].values.data<uint64_t>() + row)) continue;
    if (!parse_feature(route, row, batch)) return false;
  }
  for (const Route route : single_strings_) {
    if (View string; FEEDLINE_LIKELY(decode_single_string(keys[route.key].feature, string))) {
      put_string(string, route.request, row, batch);
    } else if (!parse_feature(route, row, batch)) {
      return false;
    }
  }
  for (const Route route : others_) {
    if (!parse_feature(route, row, batch)) return false;
  }
  return true;
}

void ExampleParser::clear_row(size_t row, ParsedBatch& batch) const {
  for (size_t index = 0; index < requests_.size(); ++index) {
    const FeatureRequest& request = requests_[index];
    if (batch.omits_wide && request.is_wide()) continue;
    if (request.layout == Layout::kFixed) {
      const size_t size = request.width * value_size(request.column_kind());
      std::memset(batch.columns[index].values.data() + row * size, 0, size);
    } else {
      batch.columns[index].pending[row] = {};
    }
  }
}

// Decodes one request's lists. They were counted first, so each value is written once, in its final
// place.
void ExampleParser::decode_lists(size_t index, ParsedBatch& batch) const {
  const FeatureRequest& request = requests_[index];
  ParsedColumn& column = batch.columns[index];
  const bool padded = request.layout == Layout::kPadded;
  const size_t size = value_size(request.kind);

  column.splits.reserve((batch.rows + 1) * sizeof(int64_t));
  int64_t* const splits = column.splits.data<int64_t>();
  splits[0] = column.longest = 0;
  for (size_t row = 0; row < batch.rows; ++row) {
    splits[row + 1] = splits[row] + column.pending[row].count;
    column.longest = std::max(column.longest, column.pending[row].count);
  }
  column.count = padded ? checked_product(batch.rows, column.longest) : splits[batch.rows];
  column.values.reserve(checked_product(column.count, size));

  alignas(View) uint8_t filler[sizeof(View)] = {};
  if (FeatureValues value; padded && request.filler) {
    find_values(view_of(*request.filler), batch.scratch, value);
    decode_values(value, filler);
  }
  for (size_t row = 0; row < batch.rows; ++row) {
    const FeatureValues& values = column.pending[row];
    uint8_t* to = column.values.data() + (padded ? row * column.longest : splits[row]) * size;
    if (values.count && !decode_values(values, to)) {
      batch.failures.push_back({row, ParseFault::kMalformedFeature, index, values.kind, 0});
      std::memset(to, 0, values.count * size);
    }
    if (padded) pad(to + values.count * size, column.longest - values.count, filler, size);
  }
}

void ExampleParser::prepare(size_t rows, ParsedBatch& batch) const {
  const bool same_rows = std::exchange(batch.rows, rows) == rows;
  batch.columns.resize(requests_.size());
  batch.failures.clear();
  batch.scratch.clear();
  for (size_t index = 0; index < requests_.size(); ++index) {
    const FeatureRequest& request = requests_[index];
    ParsedColumn& column = batch.columns[index];
    if (batch.omits_wide && request.is_wide()) {
      column.values = {};
    } else if (request.layout == Layout::kFixed) {
      if (same_rows && column.values.header()) continue;
      column.count = checked_product(rows, request.width);
      column.values.reserve(checked_product(column.count, value_size(request.column_kind())));
    } else {
      column.pending.assign(rows, {});
    }
  }
  if (batch.keys.empty()) {
    batch.keys.resize(patterns_.size());
    for (size_t number = 0; number < patterns_.size(); ++number) {
      batch.keys[number] = {{}, &patterns_[number], nullptr, &batch.keys.back()};
    }
  }
  for (const Route route : patterned_) {
    batch.keys[route.key].column = batch.columns[route.request].values.data();
  }
  batch.uses_patterns = active_isa() != Isa::kPortable && patterned_.size() >= 4;
}

// Whether the wide columns would be far larger than the records, as only defaults or a wrong shape
// make them.
bool ExampleParser::outgrows(const View* records, size_t rows) const {
  const double needed = wide_bytes_ * rows;
  if (wide_bytes_ <= kTrustedRowBytes && needed <= kTrustedBatchBytes) return false;
  size_t given = 0;
  for (size_t row = 0; row < rows; ++row) given += records[row].size;
  return needed > kTrustedGrowth * given;
}

void ExampleParser::parse(const View* records, size_t rows, ParsedBatch& batch) const {
  batch.omits_wide = outgrows(records, rows);
  parse_rows(records, rows, batch);
  if (!batch.omits_wide || !batch.failures.empty()) return;
  batch.omits_wide = false;
  parse_rows(records, rows, batch);
}

void ExampleParser::parse_rows(const View* records, size_t rows, ParsedBatch& batch) const {
  prepare(rows, batch);
  for (size_t row = 0; row < rows; ++row) {
    const View upcoming = records[std::min(row + 3, rows - 1)];
    if (!parse_row(records[row], row, upcoming, batch)) clear_row(row, batch);
  }
  for (const Route route : others_) {
    if (requests_[route.request].layout != Layout::kFixed) decode_lists(route.request, batch);
  }
}

}  // namespace feedline

// One Feature of an Example: a list of byte strings, floats or int64s.
#pragma once

#include <forward_list>
#include <vector>

#include "base/wire.h"

namespace feedline {

// The type of a Feature's values. Each has the number of its field in a Feature.
enum class Kind : uint8_t { kNone = 0, kBytes = 1, kFloat = 2, kInt64 = 3 };

constexpr uint8_t kFirstField = wire::tag(1, wire::kDelimited);
constexpr uint8_t kSecondField = wire::tag(2, wire::kDelimited);

constexpr uint8_t list_tag(Kind kind) {
  return wire::tag(static_cast<uint8_t>(kind), wire::kDelimited);
}

constexpr Kind kind_of_tag(uint64_t tag) {
  return (tag & 7) == wire::kDelimited && tag >> 3 <= 3 ? static_cast<Kind>(tag >> 3) : Kind::kNone;
}

// The size of a decoded value. A byte string decodes to a View.
constexpr size_t value_size(Kind kind) {
  return kind == Kind::kBytes ? sizeof(View) : kind == Kind::kFloat ? 4 : 8;
}

// Room for messages that came in pieces and had to be joined. Entries never move.
using Scratch = std::forward_list<std::vector<uint8_t>>;

struct FeatureValues {
  Kind kind = Kind::kNone;
  View encoded;  // numbers: one packed run; byte strings: a BytesList
  size_t count = 0;
};

// Finds and counts the values, however they are spelled. False if the Feature is malformed.
bool find_values(View feature, Scratch& scratch, FeatureValues& values);

// Writes values.count values. False if they are malformed.
bool decode_values(const FeatureValues& values, void* to);

}  // namespace feedline

// Examples in protobuf's JSON form, turned into serialized Examples.
#pragma once

#include <bitset>

#include "base/byte_strings.h"
#include "example/example_encoder.h"
#include "example/json_tokens.h"

namespace feedline {

// Converts one JSON text at a time, and reuses its memory. Only one thread may use it at a time.
class JsonExampleDecoder {
 public:
  // Appends the Example, with this origin. Throws JsonError, and then appends nothing.
  void decode(View text, Origin origin, ByteStrings& examples);

  // After a JsonError, the name of the feature that it lies in, if any.
  const std::string* failed_feature() const { return is_in_feature_ ? &key_ : nullptr; }

 private:
  void read_entry(JsonTokens& json, View key);
  void check_new_key(JsonTokens& json);
  void read_values(JsonTokens& json, Kind kind, int depth);
  void read_integer(JsonTokens& json);
  void read_float(JsonTokens& json);
  void read_bytes(JsonTokens& json);
  FeatureEncoder encoder(Kind kind);

  std::string key_, unescaped_;
  bool is_in_feature_ = false;
  std::vector<int64_t> integers_;
  std::vector<float> floats_;
  std::vector<uint8_t> bytes_;
  std::vector<View> strings_;

  std::vector<uint8_t> entries_;  // its size is only its capacity
  size_t entries_size_ = 0;
  std::vector<std::pair<uint32_t, size_t>> keys_;  // each one's hash, and where its entry starts
  std::bitset<4096> hashes_;

  Buffer chunk_;
  size_t chunk_used_ = 0;
};

}  // namespace feedline

// Serializes Features and Examples, with numbers packed.
#pragma once

#include <vector>

#include "example/feature.h"

namespace feedline {

// Serializes one Feature, from values laid out as decode_values() writes them. The constructor
// measures the values, so that they can be written in one pass.
class FeatureEncoder {
 public:
  FeatureEncoder(Kind kind, const void* values, size_t count);

  size_t size() const { return kind_ == Kind::kNone ? 0 : wire::delimited_size(list_size_); }
  // Writes the Feature, and returns the end of what it wrote.
  uint8_t* write(uint8_t* to) const;

 private:
  Kind kind_;
  const void* values_;
  size_t count_;
  size_t packed_size_ = 0, list_size_ = 0;
};

struct ExampleEntry {
  View key;
  FeatureEncoder feature;
};

// These measure and write one entry, as a field of a Features message.
size_t entry_size(const ExampleEntry& entry);
uint8_t* write_entry(const ExampleEntry& entry, uint8_t* to);

size_t example_size(const std::vector<ExampleEntry>& entries);
void write_example(const std::vector<ExampleEntry>& entries, uint8_t* to);

}  // namespace feedline

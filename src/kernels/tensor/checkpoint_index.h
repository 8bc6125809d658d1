// What a checkpoint says of a tensor: in V1's list of them, or in an entry of V2's index.
#pragma once

#include <vector>

#include "base/bytes.h"

namespace feedline {

struct Extent {
  static constexpr int64_t kWholeAxis = -1;

  int64_t start = 0, length = kWholeAxis;
};

struct IndexEntry {
  uint64_t code = 0;  // TensorFlow's DataType
  std::vector<int64_t> shape;
  std::vector<std::vector<Extent>> slices;   // each is inside the shape
  View name;                                 // in V1
  uint64_t shard = 0, offset = 0, size = 0;  // in V2
  uint32_t checksum = 0;                     // in V2
};

// These parse an entry of each version. They return what is wrong with it, or null.
const char* parse_v1_entry(View message, IndexEntry& entry);
const char* parse_v2_entry(View message, IndexEntry& entry);

}  // namespace feedline

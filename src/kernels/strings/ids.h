// Turns strings into ids, by a vocabulary or by hash buckets.
#pragma once

#include "base/byte_strings.h"
#include "strings/buckets.h"
#include "strings/word_table.h"

namespace feedline {

// A word of the table gets its number. Any other gets one of the buckets, which are numbered after
// the words, or else `otherwise`. With neither table nor buckets, a string gets its fingerprint.
struct IdTask {
  const ByteStrings* strings;
  const WordTable* table;  // may be null
  Buckets buckets;
  int64_t otherwise;
  int64_t* ids;
};

void write_ids(const std::vector<IdTask>& tasks);

}  // namespace feedline

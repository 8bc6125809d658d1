// A block of TensorFlow's sorted tables: entries whose keys share their starts.
#pragma once

#include <string>
#include <vector>

#include "base/bytes.h"

namespace feedline {

struct TableEntry {
  std::string key;
  uint64_t start, end;  // of the value, in the block
};

// Finds the entries in the first `size` bytes of a block, of which `head` is all or the start. It
// stops at a key that `head` does not hold. Returns what is wrong, or null.
const char* split_block(View head, uint64_t size, std::vector<TableEntry>& entries);

}  // namespace feedline

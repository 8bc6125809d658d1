// Hashed crosses: an id for each way to pick one value from each column of a row.
#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

#include "strings/buckets.h"

namespace feedline {

// Row i is values[splits[i]:splits[i + 1]]. A string's value is its fingerprint.
struct CrossedColumn {
  const int64_t* values;
  const int64_t* splits;
};

// Writes the rows + 1 splits of the result. Throws std::bad_alloc if its size overflows.
void count_crosses(const std::vector<CrossedColumn>& columns, size_t rows, int64_t* splits);

// Writes the ids. Within a row, the last column's value changes fastest.
void write_crosses(const std::vector<CrossedColumn>& columns, size_t rows, const int64_t* splits,
                   uint64_t key, Buckets buckets, int64_t* ids);

}  // namespace feedline

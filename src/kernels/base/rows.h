// Copying equal-sized rows by index, and copying long ranges of bytes.
#pragma once

#include "base/bytes.h"

namespace feedline {

// memcpy for data too large to stay in the cache: it reads four streams, and writes past the cache.
void copy_uncached(uint8_t* to, const uint8_t* from, size_t size);

void gather_rows(const uint8_t* table, size_t row_bytes, const int64_t* indices, size_t count,
                 uint8_t* to);

// For each i in turn, moves row places[i] of `table` to `outgoing` and puts incoming's row i there.
void exchange_rows(uint8_t* table, size_t row_bytes, const int64_t* places, size_t count,
                   const uint8_t* incoming, uint8_t* outgoing);

// Writes a (row, position in the row) pair for each value that rows + 1 rising splits cover.
void write_sparse_indices(const int64_t* splits, size_t rows, int64_t* to);

// List i is rows [splits[i], splits[i + 1]) of `table`. Writes the lists at `indices` end to end.
void gather_lists(const uint8_t* table, size_t row_bytes, const int64_t* splits,
                  const int64_t* indices, size_t count, uint8_t* to);

// Writes the first `count` lists of `table`, cut by `splits` as for gather_lists. Each is filled up
// to `width` rows with copies of the row `filler`.
void pad_lists(const uint8_t* table, size_t row_bytes, const int64_t* splits, size_t count,
               size_t width, const uint8_t* filler, uint8_t* to);

}  // namespace feedline

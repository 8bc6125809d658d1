#include "strings/crosses.h"

#include <algorithm>
#include <new>

#include "strings/fingerprint.h"

namespace feedline {

void count_crosses(const std::vector<CrossedColumn>& columns, size_t rows, int64_t* splits) {
  splits[0] = 0;
  for (size_t row = 0; row < rows; ++row) {
    int64_t count = 1;
    bool overflows = false;
    for (const CrossedColumn& column : columns) {
      const int64_t length = column.splits[row + 1] - column.splits[row];
      overflows = (__builtin_mul_overflow(count, length, &count) || overflows) && length;
    }
    if (overflows || __builtin_add_overflow(splits[row], count, &splits[row + 1])) {
      throw std::bad_alloc();
    }
  }
}

void write_crosses(const std::vector<CrossedColumn>& columns, size_t rows, const int64_t* splits,
                   uint64_t key, Buckets buckets, int64_t* ids) {
  for (size_t row = 0; row < rows; ++row) {
    if (splits[row] == splits[row + 1]) continue;
    uint64_t* const hashes = reinterpret_cast<uint64_t*>(ids + splits[row]);
    size_t count = 1;
    hashes[0] = key;
    for (const CrossedColumn& column : columns) {
      const int64_t* const values = column.values + column.splits[row];
      const size_t length = column.splits[row + 1] - column.splits[row];
      // Each hash so far becomes `length` of them. Going backwards overwrites none that is needed.
      for (size_t i = count; i-- > 0;) {
        const uint64_t so_far = hashes[i];
        for (size_t j = 0; j < length; ++j) {
          hashes[i * length + j] = extend_fingerprint(so_far, values[j]);
        }
      }
      count *= length;
    }
    for (size_t i = 0; i < count; ++i) hashes[i] = buckets.of(hashes[i]);
  }
}

}  // namespace feedline

#include "base/rows.h"

#include <algorithm>
#include <type_traits>

#if defined(__x86_64__)
#include <emmintrin.h>
#endif

namespace feedline {
namespace {

constexpr size_t kPrefetchRows = 16;
constexpr size_t kPrefetchBytes = 512;  // the hardware follows a longer row by itself

// Calls copy(size) with a compile-time size where it can, so that memcpy becomes one move.
template <typename Copy>
void with_row_size(size_t row_bytes, Copy&& copy) {
  if (row_bytes == 8) return copy(std::integral_constant<size_t, 8>());
  if (row_bytes == 4) return copy(std::integral_constant<size_t, 4>());
  if (row_bytes) copy(row_bytes);
}

// Prefetches a row into the second-level cache. With the first level, a gather of random rows takes
// half as long again.
FEEDLINE_INLINE void prefetch_row(const uint8_t* row, size_t size) {
  size = std::min(size, kPrefetchBytes);
  prefetch<kSecondLevel>(row, size);
  if (size > sizeof(uint64_t)) prefetch<kSecondLevel>(row + size - 1, 1);
}

}  // namespace

void copy_uncached(uint8_t* to, const uint8_t* from, size_t size) {
#if defined(__x86_64__)
  constexpr size_t kStreams = 4, kLine = 64, kAhead = 1024;
  if (size >= 32 << 10) {
    const size_t head = -reinterpret_cast<uintptr_t>(to) % kLine;
    const size_t stream = (size - head) / (kStreams * kLine) * kLine;
    std::memcpy(to, from, head);
    for (size_t line = 0; line < stream; line += kLine) {
      for (size_t i = 0, at = head + line; i < kStreams; ++i, at += stream) {
        prefetch(from + std::min(at + kAhead, size), 1);
        for (size_t part = at; part < at + kLine; part += sizeof(__m128i)) {
          _mm_stream_si128(reinterpret_cast<__m128i*>(to + part), load<__m128i>(from + part));
        }
      }
    }
    _mm_sfence();
    const size_t done = head + kStreams * stream;
    return copy_bytes(to + done, from + done, size - done);
  }
#endif
  copy_bytes(to, from, size);
}

void gather_rows(const uint8_t* table, size_t row_bytes, const int64_t* indices, size_t count,
                 uint8_t* to) {
  with_row_size(row_bytes, [=](auto size) {
    for (size_t i = 0; i < count; ++i) {
      if (i + kPrefetchRows < count) prefetch_row(table + indices[i + kPrefetchRows] * size, size);
      std::memcpy(to + i * size, table + indices[i] * size, size);
    }
  });
}

void exchange_rows(uint8_t* table, size_t row_bytes, const int64_t* places, size_t count,
                   const uint8_t* incoming, uint8_t* outgoing) {
  // By value, since a store of bytes could change anything that a reference leads to.
  with_row_size(row_bytes, [=](auto size) {
    for (size_t i = 0; i < count; ++i) {
      if (i + kPrefetchRows < count) prefetch_row(table + places[i + kPrefetchRows] * size, size);
      uint8_t* row = table + places[i] * size;
      std::memcpy(outgoing + i * size, row, size);
      std::memcpy(row, incoming + i * size, size);
    }
  });
}

void gather_lists(const uint8_t* table, size_t row_bytes, const int64_t* splits,
                  const int64_t* indices, size_t count, uint8_t* to) {
  for (size_t i = 0; i < count; ++i) {
    const int64_t start = splits[indices[i]];
    const size_t size = (splits[indices[i] + 1] - start) * row_bytes;
    copy_bytes(to, table + start * row_bytes, size);
    to += size;
  }
}

void pad_lists(const uint8_t* table, size_t row_bytes, const int64_t* splits, size_t count,
               size_t width, const uint8_t* filler, uint8_t* to) {
  const bool zeros = std::all_of(filler, filler + row_bytes, [](uint8_t byte) { return !byte; });
  with_row_size(row_bytes, [&](auto size) {
    for (size_t i = 0; i < count; ++i, to += width * size) {
      const size_t length = splits[i + 1] - splits[i];
      copy_bytes(to, table + splits[i] * size, length * size);
      if (zeros) {
        std::memset(to + length * size, 0, (width - length) * size);
      } else {
        for (size_t at = length; at < width; ++at) std::memcpy(to + at * size, filler, size);
      }
    }
  });
}

void write_sparse_indices(const int64_t* splits, size_t rows, int64_t* to) {
  for (size_t row = 0; row < rows; ++row) {
    const int64_t length = splits[row + 1] - splits[row];
    for (int64_t position = 0; position < length; ++position) {
      *to++ = row;
      *to++ = position;
    }
  }
}

}  // namespace feedline

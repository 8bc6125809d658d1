// The resampler's loops for x86-64, for images of integers. resampler.cpp has their portable twins.
#pragma once

#include <vector>

#include "image/image.h"
#include "image/taps.h"

namespace feedline {

// Floats that start at a cache line, with spare ones for the vectors that reach past their end.
class FloatRow {
 public:
  explicit FloatRow(size_t size = 0) : lines_(size / 16 + 4) {}

  float* data() { return lines_[0].floats; }
  const float* data() const { return lines_[0].floats; }

 private:
  struct alignas(64) Line {
    float floats[16];
  };
  std::vector<Line> lines_;
};

#if defined(__x86_64__)

// All of these need uses_avx2().

// The rows must have at least kFewestRowBytes.
constexpr size_t kFewestRowBytes = 16;
void sum_byte_rows(const uint8_t* first_row, size_t stride, const float* weights, int count,
                   size_t size, float* to);
// Reads and writes whole groups of 32.
FEEDLINE_AVX2 void round_to_bytes(const float* from, size_t size, uint8_t* to);

// The sums along a row. Every output gets the same number of taps, some with a weight of 0, so the
// row must be finite, also in the `columns.most` pixels after its end.
class ColumnSums {
 public:
  static constexpr int kMostChannels = 4;

  ColumnSums(const Taps& columns, int channels);

  void sum(const float* row, float* to) const;

 private:
  bool lay_out_windows(const Taps& columns);
  void lay_out_pairs(const Taps& columns);

  int taps_, channels_;
  // With AVX-512, 16 outputs are picked from a window of 32 inputs, if they all lie in one.
  // Otherwise, a vector holds two pixels.
  std::vector<int> picks_;    // for each output, its first input's place in the window
  std::vector<int> offsets_;  // where each window or each pixel starts
  FloatRow weights_;          // for each vector, a vector for each tap
};

#endif

}  // namespace feedline

// Resizing, one output row at a time: a weighted sum of rows, then weighted sums along that row.
//
// Every path multiplies and adds floats in the same order, so all give the same pixels.
#pragma once

#include <vector>

#include "image/image.h"
#include "image/taps.h"

namespace feedline {

class Resampler {
 public:
  // `source` holds just the inputs that the taps use. The arguments must outlive this.
  Resampler(const ImageView& source, const Taps& rows, const Taps& columns);

  // An output row. It lasts until the next call.
  const float* row(int y);
  // The same, rounded to the source's type.
  const uint8_t* rounded_row(int y);

 private:
  void sum_rows(int y);
  void sum_columns();

  const ImageView& source_;
  const Taps &rows_, &columns_;
  std::vector<float> summed_, output_;
  std::vector<double> rounded_;  // holds any type
  // Filled only if the SIMD path runs: `columns_` in the layout that it reads.
  std::vector<int> offsets_;
  std::vector<float> lane_weights_;
};

}  // namespace feedline

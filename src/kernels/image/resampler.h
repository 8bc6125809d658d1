// Resizing, one output row at a time: a weighted sum of rows, then weighted sums along that row.
//
// Every path multiplies and adds floats in the same order, so all give the same pixels.
#pragma once

#include <optional>

#include "image/resampler_simd.h"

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
  int fetched_ = 0;  // how many of the source's rows have been prefetched
  FloatRow summed_, output_;
  FloatRow rounded_;  // which holds samples of any type
#if defined(__x86_64__)
  std::optional<ColumnSums> simd_sums_;
#endif
};

}  // namespace feedline

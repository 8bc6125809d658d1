// PNG's filters, which store each byte as its difference from a prediction. A filtered row starts
// with a byte that names its filter.
#pragma once

#include "base/bytes.h"

namespace feedline::png {

// Restores a row of `size` bytes, given the restored one above it. `pixel_bytes` is rounded up, and
// that many zeros must lie before `row` and before `above`. Throws std::invalid_argument.
void unfilter_row(const uint8_t* filtered, const uint8_t* above, size_t size, size_t pixel_bytes,
                  uint8_t* row);

struct ImageLayout {
  size_t height, width, channels, sample_bytes;

  size_t row_bytes() const { return width * channels * sample_bytes; }
};

// Writes each row of `samples` with the filter that leaves the smallest differences.
void filter_image(const uint8_t* samples, ImageLayout layout, uint8_t* filtered);

}  // namespace feedline::png

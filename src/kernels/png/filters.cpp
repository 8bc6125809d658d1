#include "png/filters.h"

#include <algorithm>
#include <cstdlib>
#include <stdexcept>
#include <string>
#include <type_traits>
#include <vector>

namespace feedline::png {
namespace {

enum Filter { kNone, kLeft, kUp, kAverage, kPaeth, kFilters };

template <int filter>
FEEDLINE_INLINE uint8_t predict(int16_t left, int16_t up, int16_t corner) {
  if (filter == kNone) return 0;
  if (filter == kLeft) return left;
  if (filter == kUp) return up;
  if (filter == kAverage) return (left + up) >> 1;
  // The neighbour that is nearest to left + up - corner, in a form that compiles to no branches.
  const int16_t threshold = 3 * corner - up - left;
  const int16_t low = left < up ? left : up, high = left < up ? up : left;
  const int16_t unless_high = high <= threshold ? low : corner;
  return threshold <= low ? high : unless_high;
}

// Calls `work` with the one of `options` that equals `value`, as a constant.
template <int... options, typename Work>
void with_constant(int value, Work&& work) {
  ((value == options ? work(std::integral_constant<int, options>()) : void()), ...);
}

template <typename Work>
void with_filter(int filter, Work&& work) {
  with_constant<kNone, kLeft, kUp, kAverage, kPaeth>(filter, work);
}

template <int filter, int pixel_bytes>
void unfilter(const uint8_t* __restrict differences, const uint8_t* __restrict above, size_t size,
              uint8_t* __restrict row) {
  uint8_t left[pixel_bytes] = {};
  for (size_t start = 0; start < size; start += pixel_bytes) {
    for (size_t lane = 0; lane < pixel_bytes; ++lane) {
      const size_t at = start + lane;
      left[lane] =
          differences[at] + predict<filter>(left[lane], above[at], (above - pixel_bytes)[at]);
      row[at] = left[lane];
    }
  }
}

// Returns the sum of the differences' sizes.
template <int filter>
size_t apply(const uint8_t* row, const uint8_t* above, size_t size, size_t pixel_bytes,
             uint8_t* __restrict differences) {
  const uint8_t *left = row - pixel_bytes, *corner = above - pixel_bytes;
  uint32_t sum = 0;  // if a huge row wraps it, the file is only larger
  for (size_t at = 0; at < size; ++at) {
    const uint8_t difference = row[at] - predict<filter>(left[at], above[at], corner[at]);
    differences[at] = difference;
    sum += std::min<uint8_t>(difference, -difference);
  }
  return sum;
}

}  // namespace

void unfilter_row(const uint8_t* filtered, const uint8_t* above, size_t size, size_t pixel_bytes,
                  uint8_t* row) {
  if (filtered[0] >= kFilters) {
    throw std::invalid_argument("it is damaged: a row names the unknown filter " +
                                std::to_string(filtered[0]));
  }
  if (filtered[0] == kNone) return copy_bytes(row, filtered + 1, size);
  if (filtered[0] == kUp) return unfilter<kUp, 1>(filtered + 1, above, size, row);
  with_constant<kLeft, kAverage, kPaeth>(filtered[0], [&](auto filter) {
    with_constant<1, 2, 3, 4, 6, 8>(pixel_bytes, [&](auto bytes) {
      unfilter<decltype(filter)::value, bytes()>(filtered + 1, above, size, row);
    });
  });
}

void filter_image(const uint8_t* samples, ImageLayout layout, uint8_t* filtered) {
  const size_t size = layout.row_bytes(), pixel_bytes = layout.channels * layout.sample_bytes;
  std::vector<uint8_t> rows(2 * (pixel_bytes + size)), trial(size);
  uint8_t *row = rows.data() + pixel_bytes, *above = row + size + pixel_bytes;
  for (size_t y = 0; y < layout.height; ++y, samples += size, filtered += 1 + size) {
    copy_bytes(row, samples, size);
    if (layout.sample_bytes == 2) {
      for (size_t at = 0; at < size; at += 2) std::swap(row[at], row[at + 1]);
    }
    size_t least = SIZE_MAX;
    for (int filter = kNone; filter < kFilters && least; ++filter) {
      with_filter(filter, [&](auto constant) {
        const size_t sum = apply<constant()>(row, above, size, pixel_bytes, trial.data());
        if (sum >= least) return;
        least = sum;
        filtered[0] = filter;
        copy_bytes(filtered + 1, trial.data(), size);
      });
    }
    std::swap(row, above);
  }
}

}  // namespace feedline::png

#include "image/resize.h"

#include <numeric>

#include "image/resampler.h"

namespace feedline {
namespace {

void resample(const ImageView& image, const Taps& rows, const Taps& columns, float* to) {
  const ImageView part = image.cropped(
      {rows.start, columns.start, rows.stop - rows.start, columns.stop - columns.start});
  Resampler resampler(part, rows, columns);
  const size_t size = columns.size() * image.channels;
  for (size_t y = 0; y < rows.size(); ++y) std::copy_n(resampler.row(y), size, to + y * size);
}

Taps all_taps(const Scaling& scaling) {
  std::vector<int> outputs(scaling.outputs);
  std::iota(outputs.begin(), outputs.end(), 0);
  return Taps(scaling, outputs);
}

// Evenly spaced positions along one axis. Those outside the image are moved into it.
struct Grid {
  Grid(float from, float to, int count, int size, bool nearest) {
    const float last = size - 1, step = count > 1 ? (to - from) * last / (count - 1) : 0;
    for (int i = 0; i < count; ++i) {
      const float at = count > 1 ? from * last + i * step : 0.5 * (from + to) * last;
      is_inside.push_back(at >= 0 && double{at} <= size - 1);
      positions.push_back(!is_inside.back() ? 0 : nearest ? std::round(at) : at);
    }
    const size_t inside = std::find(is_inside.begin(), is_inside.end(), true) - is_inside.begin();
    for (int i = 0; i < count; ++i) {
      if (!is_inside[i] && inside < positions.size()) positions[i] = positions[inside];
    }
  }

  std::vector<float> positions;
  std::vector<bool> is_inside;
};

}  // namespace

void resize_to_floats(const ImageView& image, int height, int width, Filter filter, bool antialias,
                      float* to) {
  resample(image, all_taps({filter, antialias, image.height, height}),
           all_taps({filter, antialias, image.width, width}), to);
}

void sample_box(const ImageView& image, const float* corners, int height, int width, bool nearest,
                float outside, float* to) {
  const Grid rows(corners[0], corners[2], height, image.height, nearest);
  const Grid columns(corners[1], corners[3], width, image.width, nearest);
  resample(image, Taps(rows.positions), Taps(columns.positions), to);
  for (int y = 0; y < height; ++y) {
    for (int x = 0; x < width; ++x, to += image.channels) {
      if (!rows.is_inside[y] || !columns.is_inside[x]) std::fill_n(to, image.channels, outside);
    }
  }
}

}  // namespace feedline

#include "image/pending_image.h"

#include <numeric>

#include "image/resampler.h"

namespace feedline {
namespace {

using Picks = PendingImage::Picks;

Picks run_of(int start, int size) {
  Picks picks(size);
  std::iota(picks.begin(), picks.end(), start);
  return picks;
}

// The first of the picked rows or columns, and how many there are up to the last.
std::pair<int, int> range_of(const Picks& picks) {
  int low = std::numeric_limits<int>::max(), high = 0;
  for (const int pick : picks) {
    if (pick != PendingImage::kFill) low = std::min(low, pick);
    high = std::max(high, pick);
  }
  return low > high ? std::pair(0, 1) : std::pair(low, high - low + 1);
}

// `kBytes` is the size of a pixel, or 0 to take it from `bytes`.
template <size_t kBytes>
void pick_pixels(const uint8_t* row, int left, const Picks& picks, const uint8_t* fill,
                 size_t bytes, uint8_t* to) {
  if (kBytes) bytes = kBytes;
  for (const int pick : picks) {
    std::memcpy(to, pick == PendingImage::kFill ? fill : row + (pick - left) * bytes, bytes);
    to += bytes;
  }
}

std::vector<uint8_t> pixel_of(const std::vector<double>& values, ImageShape shape) {
  if (values.size() != 1 && values.size() != size_t(shape.channels)) {
    throw ImageError("fill has " + std::to_string(values.size()) + " values, but the image has " +
                     std::to_string(shape.channels) + " channels");
  }
  std::vector<uint8_t> pixel(shape.pixel_bytes());
  with_type(shape.sample, [&](auto sample) {
    for (int c = 0; c < shape.channels; ++c) {
      const double value = values[c % values.size()];
      sample = to_sample<decltype(sample)>(shape.sample == Sample::kBool ? value != 0 : value);
      std::memcpy(&pixel[c * sizeof sample], &sample, sizeof sample);
    }
  });
  return pixel;
}

}  // namespace

PendingImage::Axis::Axis(int size) : picks(run_of(0, size)) {}

bool PendingImage::Axis::is_run() const {
  const auto is_gap = [](int pick, int next) { return next != pick + 1; };
  return picks[0] != kFill && std::adjacent_find(picks.begin(), picks.end(), is_gap) == picks.end();
}

PendingImage::PendingImage(const ImageView& pixels, Workspace& workspace)
    : source_(pixels), rows_(pixels.height), columns_(pixels.width), workspace_(workspace) {}

PendingImage::PendingImage(const JpegHeader& jpeg, ImageShape shape, Workspace& workspace)
    : PendingImage(ImageView(shape, nullptr), workspace) {
  jpeg_ = &jpeg;
}

ImageShape PendingImage::shape() const {
  return {int(rows_.picks.size()), int(columns_.picks.size()), source_.channels, source_.sample};
}

void PendingImage::crop(Box box) { pick(run_of(box.top, box.height), run_of(box.left, box.width)); }

void PendingImage::flip_columns() { std::reverse(columns_.picks.begin(), columns_.picks.end()); }

void PendingImage::flip_rows() { std::reverse(rows_.picks.begin(), rows_.picks.end()); }

void PendingImage::pick(const Picks& rows, const Picks& columns, const std::vector<double>& fill) {
  if (!fill.empty()) {
    std::vector<uint8_t> pixel = pixel_of(fill, source_);
    if (rows_.scaling || !fill_.empty()) settle();
    fill_ = std::move(pixel);
  }
  for (const auto& [axis, chosen] : {std::pair(&rows_, &rows), std::pair(&columns_, &columns)}) {
    Picks picks = *chosen;
    for (int& pick : picks) pick = pick == kFill ? kFill : axis->picks[pick];
    axis->picks = std::move(picks);
  }
}

void PendingImage::resize(int64_t height, int64_t width, Filter filter, bool antialias) {
  check_image_size(height, width, source_.pixel_bytes());
  const ImageShape before = shape();
  if (height == before.height && width == before.width) return;
  const Scaling down{filter, antialias, before.height, int(height)};
  const Scaling across{filter, antialias, before.width, int(width)};
  if (is_nearest(filter)) {
    Picks rows = run_of(0, height), columns = run_of(0, width);
    for (int& row : rows) row = down.nearest(row);
    for (int& column : columns) column = across.nearest(column);
    return pick(rows, columns);
  }
  if (source_.sample == Sample::kBool) throw ImageError("only 'nearest' can resize a bool image");
  // Summing mirrored pixels in place would change the order of the sums, and so their rounding.
  if (rows_.scaling || !rows_.is_run() || !columns_.is_run()) settle();
  for (const auto& [axis, scaling] : {std::pair(&rows_, down), std::pair(&columns_, across)}) {
    axis->offset = axis->picks[0];
    axis->picks = run_of(0, scaling.outputs);
    axis->scaling = scaling;
  }
}

ImageView PendingImage::source_part(Box box) const {
  if (!jpeg_) return source_.cropped(box);
  return decode_jpeg(*jpeg_, {source_.channels}, box, workspace_.jpeg);
}

template <typename Write>
void PendingImage::resample(Write&& write) const {
  const Taps rows(*rows_.scaling, rows_.picks), columns(*columns_.scaling, columns_.picks);
  const ImageView part = source_part({rows_.offset + rows.start, columns_.offset + columns.start,
                                      rows.stop - rows.start, columns.stop - columns.start});
  Resampler resampler(part, rows, columns);
  for (size_t y = 0; y < rows.size(); ++y) write(resampler.rounded_row(y), y);
}

template <typename Write>
void PendingImage::gather(Write&& write) const {
  const auto [top, height] = range_of(rows_.picks);
  const auto [left, width] = range_of(columns_.picks);
  const ImageView part = source_part({top, left, height, width});
  const size_t bytes = source_.pixel_bytes();
  const bool is_run = columns_.is_run();
  const auto copy = bytes == 1    ? pick_pixels<1>
                    : bytes == 3  ? pick_pixels<3>
                    : bytes == 4  ? pick_pixels<4>
                    : bytes == 12 ? pick_pixels<12>
                                  : pick_pixels<0>;
  const Picks all_fill(fill_.empty() ? 0 : columns_.picks.size(), kFill);
  const Buffer row(shape().row_bytes());
  for (size_t y = 0; y < rows_.picks.size(); ++y) {
    const bool is_fill = rows_.picks[y] == kFill;
    const uint8_t* from = is_fill ? nullptr : part.row(rows_.picks[y] - top);
    if (is_fill || !is_run) {
      copy(from, left, is_fill ? all_fill : columns_.picks, fill_.data(), bytes, row.data());
      from = row.data();
    }
    write(from, y);
  }
}

void PendingImage::write(Destination to, const Normalization* normalization) const {
  std::optional<Normalizer> normalizer;
  if (normalization) normalizer.emplace(*normalization, shape());
  const auto write_row = [&, bytes = shape().row_bytes()](const uint8_t* row, size_t y) {
    if (normalizer) return normalizer->write(row, y, to);
    to.write(y * bytes, row, bytes);
  };
  rows_.scaling ? resample(write_row) : gather(write_row);
  to.finish();
}

uint8_t* PendingImage::settle(const Normalization* normalization) {
  ImageShape settled = shape();
  if (normalization) settled.sample = normalization->sample;
  check_image_size(settled.height, settled.width, settled.pixel_bytes());
  Buffer& memory = workspace_.passes[passes_++ % 2];
  memory.reserve(settled.bytes());
  write({memory.data()}, normalization);
  source_ = ImageView(settled, memory.data());
  jpeg_ = nullptr;
  rows_ = Axis(settled.height);
  columns_ = Axis(settled.width);
  fill_.clear();
  return memory.data();
}

}  // namespace feedline

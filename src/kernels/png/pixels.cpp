#include "png/pixels.h"

#include <algorithm>
#include <array>
#include <optional>

#include "png/filters.h"
#include "png/gray.h"

namespace feedline::png {
namespace {

// A grid of the image's pixels that is stored as an image of its own.
struct Pass {
  size_t left, top, x_step, y_step;

  size_t width(const File& file) const { return (file.width + x_step - 1 - left) / x_step; }
  size_t height(const File& file) const {
    return width(file) ? (file.height + y_step - 1 - top) / y_step : 0;
  }
  size_t row_bytes(const File& file) const {
    return (width(file) * file.samples() * file.depth + 7) / 8;
  }
};

std::vector<Pass> passes_of(const File& file) {
  if (!file.is_interlaced) return {{0, 0, 1, 1}};
  return {{0, 0, 8, 8}, {4, 0, 8, 8}, {0, 4, 4, 8}, {2, 0, 4, 4},
          {0, 2, 2, 4}, {1, 0, 2, 2}, {0, 1, 1, 2}};
}

// The values have 16 bits if the file has, and 8 otherwise.
struct Colour {
  uint16_t red, green, blue, alpha;
};

// Turns restored rows into pixels of `channels` samples.
template <typename Sample, int channels>
class Converter {
 public:
  explicit Converter(const File& file) : file_(file) {
    if (channels < 3 && !file.is_gray()) mixer_.emplace(file, sizeof(Sample) == 2);
    if (is_indexed()) {
      for (int index = 0; index < 1 << file.depth; ++index) {
        write<false>(colour_of(index), table_[index].data());
      }
    }
  }

  // Writes `count` pixels, `step` samples apart.
  void convert(const uint8_t* row, size_t count, Sample* to, size_t step) const {
    if (file_.type != kPalette && file_.samples() == channels && step == channels &&
        file_.depth == 8 * sizeof(Sample)) {
      if (sizeof(Sample) == 1) return copy_bytes(to, row, count * channels);
      for (size_t at = 0; at < count * channels; ++at) to[at] = load_big16(row + 2 * at);
    } else if (is_indexed()) {
      if (file_.depth == 1) look_up<1>(row, count, to, step);
      if (file_.depth == 2) look_up<2>(row, count, to, step);
      if (file_.depth == 4) look_up<4>(row, count, to, step);
      if (file_.depth == 8) look_up<8>(row, count, to, step);
    } else if (file_.depth == 16) {
      convert_samples<true>(row, count, to, step);
    } else {
      convert_samples<false>(row, count, to, step);
    }
  }

 private:
  // Whether a pixel has at most 256 values, so that each is converted only once.
  bool is_indexed() const { return file_.samples() == 1 && file_.depth <= 8; }
  uint16_t top() const { return (1 << file_.depth) - 1; }
  // A sample of the colour that stands for clear pixels.
  uint16_t clear(int sample) const {
    return load_big16(file_.transparency.data + 2 * sample) & top();
  }

  Colour colour_of(size_t index) const {
    const View alphas = file_.transparency;
    // TensorFlow adds an alpha of the file's top value, so 1, 3 or 15 below 8 bits.
    Colour colour{0, 0, 0, channels == 4 && !alphas.size ? top() : uint16_t{255}};
    if (file_.type == kGray) {
      colour.red = colour.green = colour.blue = index * 255 / top();
      if (alphas.size && index == clear(0)) colour.alpha = 0;
    } else if (3 * index < file_.palette.size) {
      const uint8_t* entry = file_.palette.data + 3 * index;
      colour = {entry[0], entry[1], entry[2], colour.alpha};
      if (index < alphas.size) colour.alpha = alphas.data[index];
    }
    return colour;
  }

  template <int depth>
  void look_up(const uint8_t* row, size_t count, Sample* to, size_t step) const {
    for (size_t bit = 0; bit < count * depth; bit += depth, to += step) {
      const int index = row[bit / 8] >> (8 - depth - bit % 8) & ((1 << depth) - 1);
      std::memcpy(to, table_[index].data(), sizeof table_[index]);
    }
  }

  template <bool is_deep>
  void convert_samples(const uint8_t* row, size_t count, Sample* __restrict to, size_t step) const {
    const int samples = file_.samples(), green = samples >= 3, blue = 2 * green;
    const bool has_alpha = file_.has_alpha(), has_clear = file_.transparency.size;
    const Colour key = has_clear ? Colour{clear(0), clear(green), clear(blue), 0} : Colour{};
    for (; count--; row += samples << is_deep, to += step) {
      const auto sample = [&](int at) -> uint16_t {
        return is_deep ? load_big16(row + 2 * at) : row[at];
      };
      Colour colour{sample(0), sample(green), sample(blue), is_deep ? 65535 : 255};
      if (has_alpha) {
        colour.alpha = sample(samples - 1);
      } else if (has_clear && colour.red == key.red && colour.green == key.green &&
                 colour.blue == key.blue) {
        colour.alpha = 0;
      }
      write<is_deep>(colour, to);
    }
  }

  template <bool is_deep>
  FEEDLINE_INLINE void write(Colour colour, Sample* to) const {
    const auto scale = [](uint16_t value) -> Sample {
      if (sizeof(Sample) == 1) return is_deep ? value >> 8 : value;
      return is_deep ? value : value * 257;
    };
    if constexpr (channels < 3) {
      to[0] = scale(mixer_ ? mixer_->mix(colour.red, colour.green, colour.blue) : colour.red);
    } else {
      to[0] = scale(colour.red);
      to[1] = scale(colour.green);
      to[2] = scale(colour.blue);
    }
    if (channels % 2 == 0) to[channels - 1] = scale(colour.alpha);
  }

  const File& file_;
  std::optional<GrayMixer> mixer_;
  std::array<Sample, channels> table_[256];
};

template <typename Sample, int channels>
void decode_passes(const File& file, const uint8_t* rows, Sample* pixels) {
  const Converter<Sample, channels> converter(file);
  const size_t pixel_bytes = (file.samples() * file.depth + 7) / 8;
  for (const Pass& pass : passes_of(file)) {
    const size_t size = pass.row_bytes(file), width = pass.width(file), height = pass.height(file);
    std::vector<uint8_t> restored(2 * (pixel_bytes + size));
    uint8_t *row = restored.data() + pixel_bytes, *above = row + size + pixel_bytes;
    for (size_t y = 0; y < height; ++y, rows += 1 + size) {
      unfilter_row(rows, above, size, pixel_bytes, row);
      const size_t first = (pass.top + y * pass.y_step) * file.width + pass.left;
      converter.convert(row, width, pixels + first * channels, pass.x_step * channels);
      std::swap(row, above);
    }
  }
}

}  // namespace

size_t inflated_size(const File& file) {
  size_t size = 0;
  for (const Pass& pass : passes_of(file)) size += pass.height(file) * (1 + pass.row_bytes(file));
  return size;
}

template <typename Sample>
void decode_rows(const File& file, const uint8_t* rows, int channels, Sample* pixels) {
  if (channels == 1) decode_passes<Sample, 1>(file, rows, pixels);
  if (channels == 2) decode_passes<Sample, 2>(file, rows, pixels);
  if (channels == 3) decode_passes<Sample, 3>(file, rows, pixels);
  if (channels == 4) decode_passes<Sample, 4>(file, rows, pixels);
}

template void decode_rows(const File&, const uint8_t*, int, uint8_t*);
template void decode_rows(const File&, const uint8_t*, int, uint16_t*);

}  // namespace feedline::png

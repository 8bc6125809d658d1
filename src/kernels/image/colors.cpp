#include "image/colors.h"

namespace feedline {
namespace {

// An image as planes of floats, over which each change is a loop that vectorizes.
struct Planes {
  // Integer images drop their fractions after each change, as torchvision's do.
  FEEDLINE_INLINE float settled(float value) const {
    value = std::min(white, std::max(0.f, value));
    return white > 1 ? static_cast<float>(static_cast<int>(value)) : value;
  }

  FEEDLINE_INLINE float gray(size_t i) const {
    return settled(0.2989f * red[i] + 0.587f * green[i] + 0.114f * blue[i]);
  }

  float *red, *green, *blue;  // a gray image has only the first
  size_t size, channels;
  float white;
};

// Moves every sample away from `centre`, or towards it.
void stretch(Planes image, float factor, float centre) {
  vectorized([=] {
    float* __restrict samples = image.red;
    for (size_t i = 0; i < image.size * image.channels; ++i) {
      samples[i] = image.settled(samples[i] * factor + centre * (1 - factor));
    }
  });
}

float mean_gray(Planes image) {
  constexpr size_t kPart = 64;
  double sums[kPart] = {}, total = 0;
  for (size_t start = 0; start < image.size; start += kPart) {
    vectorized([=, to = &sums[0], count = std::min(kPart, image.size - start)] {
      if (image.channels == 1) {
        for (size_t i = 0; i < count; ++i) to[i] += image.red[start + i];
      } else {
        for (size_t i = 0; i < count; ++i) to[i] += image.gray(start + i);
      }
    });
  }
  for (const double sum : sums) total += sum;
  return total / image.size;
}

void saturate(Planes image, float factor) {
  vectorized([=] {
    for (size_t i = 0; i < image.size; ++i) {
      const float r = image.red[i], g = image.green[i], b = image.blue[i];
      const float gray = image.gray(i) * (1 - factor);
      image.red[i] = image.settled(r * factor + gray);
      image.green[i] = image.settled(g * factor + gray);
      image.blue[i] = image.settled(b * factor + gray);
    }
  });
}

// The hue is an angle in sixths of a turn. Turning it keeps the largest and the smallest sample.
void turn_hue(Planes image, float turn) {
  // torchvision scales 1 to just under white + 1, and then drops the fraction.
  const float gain = image.white > 1 ? (image.white + 0.999f) / image.white : 1;
  vectorized([=] {
    for (size_t i = 0; i < image.size; ++i) {
      const float r = image.red[i], g = image.green[i], b = image.blue[i];
      const float top = std::max(r, std::max(g, b)), range = top - std::min(r, std::min(g, b));
      const float towards = top == r ? g - b : top == g ? b - r : r - g;
      const float base = top == r ? 0.f : top == g ? 2.f : 4.f;
      const float hue = base + towards / (range > 0 ? range : 1.f) + 6 * turn;
      const auto sample = [&](float own_hue) {
        float distance = std::abs(hue - own_hue);
        distance = std::min(distance, std::abs(distance - 6));
        return image.settled(gain * (top - range * std::min(1.f, std::max(0.f, distance - 1))));
      };
      image.red[i] = sample(0);
      image.green[i] = sample(2);
      image.blue[i] = sample(4);
    }
  });
}

template <size_t kChannels, typename T>
void change_all(const std::vector<ColorChange>& changes, Planes image, T* pixels) {
  vectorized([=] {
    float* __restrict planes = image.red;
    for (size_t i = 0; i < image.size; ++i) {
      for (size_t c = 0; c < kChannels; ++c) planes[c * image.size + i] = pixels[i * kChannels + c];
    }
  });
  for (const auto [kind, amount] : changes) {
    if (kind == ColorChange::kBrightness) stretch(image, amount, 0);
    if (kind == ColorChange::kContrast) stretch(image, amount, mean_gray(image));
    if (kind == ColorChange::kSaturation && kChannels == 3) saturate(image, amount);
    if (kind == ColorChange::kHue && kChannels == 3) turn_hue(image, amount);
  }
  vectorized([=] {
    T* __restrict to = pixels;
    for (size_t i = 0; i < image.size; ++i) {
      for (size_t c = 0; c < kChannels; ++c) {
        to[i * kChannels + c] = static_cast<T>(image.red[c * image.size + i]);
      }
    }
  });
}

}  // namespace

void change_colors(const std::vector<ColorChange>& changes, ImageShape shape, uint8_t* pixels,
                   Buffer& scratch) {
  const size_t size = size_t{1} * shape.height * shape.width, channels = shape.channels;
  const float white = white_of(shape.sample);
  if (!white) throw ImageError("ColorJitter takes images of uint8, uint16, float32 or float64");
  if (channels != 1 && channels != 3) {
    throw ImageError("ColorJitter takes 1 or 3 channels, not " + std::to_string(channels));
  }
  scratch.reserve(size * channels * sizeof(float));
  float* red = scratch.data<float>();
  const size_t step = channels == 3 ? size : 0;
  const Planes image{red, red + step, red + 2 * step, size, channels, white};
  with_type(shape.sample, [&](auto zero) {
    using T = decltype(zero);
    if constexpr (!std::is_integral_v<T> || std::is_unsigned_v<T>) {
      (channels == 3 ? change_all<3, T> : change_all<1, T>)(changes, image,
                                                            reinterpret_cast<T*>(pixels));
    }
  });
}

}  // namespace feedline

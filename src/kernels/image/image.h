// Images in memory: rows of pixels, each pixel a few samples of one type.
#pragma once

#include <algorithm>
#include <cmath>
#include <limits>
#include <stdexcept>
#include <string>
#include <type_traits>

#include "base/bytes.h"
#include "base/cpu.h"

namespace feedline {

// What is wrong with one image. The other images go on.
struct ImageError : std::runtime_error {
  using std::runtime_error::runtime_error;
};

// The 16-bit floats are only ever written, by Normalize.
enum class Sample {
  kBool,
  kUint8,
  kUint16,
  kInt16,
  kInt32,
  kInt64,
  kFloat32,
  kFloat64,
  kFloat16,
  kBfloat16,
};

// Calls `use` with a zero of the C++ type that holds the samples.
template <typename Use>
auto with_type(Sample sample, Use&& use) {
  switch (sample) {
    case Sample::kBool:
    case Sample::kUint8:
      return use(uint8_t{});
    case Sample::kInt16:
      return use(int16_t{});
    case Sample::kInt32:
      return use(int32_t{});
    case Sample::kInt64:
      return use(int64_t{});
    case Sample::kFloat32:
      return use(float{});
    case Sample::kFloat64:
      return use(double{});
    default:
      return use(uint16_t{});
  }
}

inline size_t bytes_of(Sample sample) {
  return with_type(sample, [](auto zero) { return sizeof zero; });
}

// The value of full brightness, or 0 for the types that have no usual one.
inline float white_of(Sample sample) {
  if (sample == Sample::kUint8) return 255;
  if (sample == Sample::kUint16) return 65535;
  return sample == Sample::kFloat32 || sample == Sample::kFloat64 ? 1 : 0;
}

// The nearest value of a sample type; ties go to the even one.
template <typename T>
FEEDLINE_INLINE T to_sample(float value) {
  using Limits = std::numeric_limits<T>;
  if constexpr (std::is_floating_point_v<T>) {
    return value;
  } else if constexpr (sizeof(T) <= 2) {
    constexpr float kDropsFraction = 3 << 22;  // adding it rounds, in a way that vectorizes
    value = std::min<float>(Limits::max(), std::max<float>(Limits::min(), value));
    return static_cast<T>(static_cast<int>((value + kDropsFraction) - kDropsFraction));
  } else {
    if (!(value < static_cast<float>(Limits::max()))) return Limits::max();
    return static_cast<T>(std::nearbyint(std::max<float>(Limits::min(), value)));
  }
}

struct ImageShape {
  int height = 0, width = 0, channels = 0;
  Sample sample = Sample::kUint8;

  size_t pixel_bytes() const { return channels * bytes_of(sample); }
  size_t row_bytes() const { return width * pixel_bytes(); }
  size_t bytes() const { return height * row_bytes(); }
};

// No image, decoded or made by a step, may be larger.
constexpr double kMaxImageBytes = std::numeric_limits<int>::max();

inline void check_image_size(int64_t height, int64_t width, size_t pixel_bytes) {
  if (1.0 * height * width * pixel_bytes <= kMaxImageBytes) return;
  throw ImageError("an image of " + std::to_string(width) + " x " + std::to_string(height) +
                   " pixels is over the limit of 2 GiB");
}

struct Box {
  int top = 0, left = 0, height = 0, width = 0;
};

// Pixels that someone else owns.
struct ImageView : ImageShape {
  ImageView() = default;
  ImageView(ImageShape shape, const uint8_t* data)
      : ImageShape(shape), data(data), stride(shape.row_bytes()) {}

  const uint8_t* row(int y) const { return data + y * stride; }

  ImageView cropped(Box box) const {
    ImageView part = *this;
    part.data = row(box.top) + box.left * pixel_bytes();
    part.height = box.height;
    part.width = box.width;
    return part;
  }

  const uint8_t* data = nullptr;
  size_t stride = 0;  // bytes from one row to the next
};

#if defined(__x86_64__)
inline bool uses_avx2() { return active_isa() != Isa::kPortable; }

template <typename Loop>
FEEDLINE_AVX2 __attribute__((flatten)) void run_with_avx2(Loop loop) {
  loop();
}
#endif

// Runs a plain loop, which the compiler vectorizes once for each instruction set. The loop must
// capture by value, or its stores might change what it captured.
template <typename Loop>
FEEDLINE_INLINE void vectorized(Loop loop) {
#if defined(__x86_64__)
  if (uses_avx2()) return run_with_avx2(loop);
#endif
  loop();
}

}  // namespace feedline

#include "image/normalizer.h"

#if defined(__x86_64__)
#include <immintrin.h>
#endif

namespace feedline {
namespace {

template <typename To, typename From>
FEEDLINE_INLINE To bits_as(From from) {
  To to;
  std::memcpy(&to, &from, sizeof to);
  return to;
}

// Both conversions round to the nearest, with ties to even, and have no branches.
FEEDLINE_INLINE uint16_t to_bfloat16(float value) {
  const uint32_t bits = bits_as<uint32_t>(value);
  return value != value ? 0x7fc0 : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
}

FEEDLINE_INLINE uint16_t to_float16(float value) {
  const uint32_t bits = bits_as<uint32_t>(value), size = bits & 0x7fffffff;
  const uint32_t normal = (size - ((127 - 15) << 23) + 0xfff + (size >> 13 & 1)) >> 13;
  // Adding a half leaves exactly the bits of a subnormal result at the low end of the float.
  const uint32_t subnormal = bits_as<uint32_t>(std::abs(value) + 0.5f) & 0x7ff;
  const uint32_t finite = size < (127 - 14) << 23 ? subnormal : std::min(normal, 0x7c00u);
  return (bits >> 16 & 0x8000) | (size > 0x7f800000 ? 0x7e00 : finite);
}

#if defined(__x86_64__)

// Splits RGB bytes into three planes, eight pixels at a time. Returns how many pixels it did.
FEEDLINE_AVX2 size_t split_rgb(const uint8_t* row, size_t pixels, const float* scales,
                               const float* shifts, float* to) {
  __m256 scale[3], shift[3];
  __m256i pick[3];
  for (int c = 0; c < 3; ++c) {
    scale[c] = _mm256_set1_ps(scales[c]);
    shift[c] = _mm256_set1_ps(shifts[c]);
    // The high half is loaded from byte 8, so its first pixel is at 4. A set top bit picks a zero.
    pick[c] = _mm256_add_epi32(_mm256_setr_epi32(0, 3, 6, 9, 4, 7, 10, 13),
                               _mm256_set1_epi32(static_cast<int>(0x80808000) + c));
  }
  size_t x = 0;
  for (; x + 8 <= pixels; x += 8, row += 24) {
    const __m256i bytes = _mm256_loadu2_m128i(reinterpret_cast<const __m128i*>(row + 8),
                                              reinterpret_cast<const __m128i*>(row));
    for (int c = 0; c < 3; ++c) {
      const __m256 values = _mm256_cvtepi32_ps(_mm256_shuffle_epi8(bytes, pick[c]));
      _mm256_storeu_ps(to + c * pixels + x, values * scale[c] + shift[c]);
    }
  }
  return x;
}

#endif

}  // namespace

Normalizer::Normalizer(const Normalization& normalization, ImageShape input)
    : input_(input),
      output_(normalization.sample),
      planes_(normalization.channels_first ? input.channels : 1) {
  const std::vector<double>&mean = normalization.mean, &deviation = normalization.deviation;
  const size_t channels = input.channels, size = input.width * channels;
  if (const size_t given = mean.size(); given != 1 && given != channels) {
    throw ImageError("Normalize has a mean and a std for " + std::to_string(given) +
                     " channels, but the image has " + std::to_string(channels));
  }
  const float white = white_of(input.sample);
  if (!white) throw ImageError("Normalize takes images of uint8, uint16, float32 or float64");
  for (size_t c = 0; c < channels; ++c) {
    scales_.push_back(1 / (white * deviation[c % mean.size()]));
    shifts_.push_back(-mean[c % mean.size()] / deviation[c % mean.size()]);
  }
  if (planes_ == 1) {
    scales_.resize(size);
    shifts_.resize(size);
    for (size_t i = channels; i < size; ++i) {
      scales_[i] = scales_[i - channels];
      shifts_[i] = shifts_[i - channels];
    }
  }
  floats_.resize(size);
  if (output_ != Sample::kFloat32) halves_.resize(size);
}

void Normalizer::write(const uint8_t* row, int y, Destination image) {
  to_floats(row);
  const void* done = floats_.data();
  if (!halves_.empty()) {
    vectorized([from = floats_.data(), to = halves_.data(), size = halves_.size(), type = output_] {
      if (type == Sample::kBfloat16) {
        for (size_t i = 0; i < size; ++i) to[i] = to_bfloat16(from[i]);
      } else {
        for (size_t i = 0; i < size; ++i) to[i] = to_float16(from[i]);
      }
    });
    done = halves_.data();
  }
  const size_t bytes = floats_.size() / planes_ * bytes_of(output_);
  for (size_t plane = 0; plane < planes_; ++plane) {
    const uint8_t* part = static_cast<const uint8_t*>(done) + plane * bytes;
    image.write((plane * input_.height + y) * bytes, part, bytes);
  }
}

void Normalizer::to_floats(const uint8_t* row) {
  float* to = floats_.data();
  const float *scales = scales_.data(), *shifts = shifts_.data();
  const size_t pixels = input_.width, planes = planes_;
  size_t done = 0;
#if defined(__x86_64__)
  if (planes == 3 && input_.sample == Sample::kUint8 && uses_avx2()) {
    done = split_rgb(row, pixels, scales, shifts, to);
  }
#endif
  with_type(input_.sample, [&](auto zero) {
    const auto* from = reinterpret_cast<const decltype(zero)*>(row);
    if (planes == 1) {
      return vectorized([=, size = scales_.size()] {
        for (size_t i = 0; i < size; ++i) {
          to[i] = static_cast<float>(from[i]) * scales[i] + shifts[i];
        }
      });
    }
    for (size_t c = 0; c < planes; ++c) {
      const float scale = scales[c], shift = shifts[c];
      for (size_t x = done; x < pixels; ++x) {
        to[c * pixels + x] = static_cast<float>(from[x * planes + c]) * scale + shift;
      }
    }
  });
}

}  // namespace feedline

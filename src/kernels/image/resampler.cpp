#include "image/resampler.h"

#if defined(__x86_64__)
#include <immintrin.h>
#endif

namespace feedline {
namespace {

// A pixel of up to four channels, which compilers keep in one register on any CPU.
using Pixel = float __attribute__((vector_size(16)));
constexpr int kLanes = 4;
// Rows have so many spare floats, since vectors are read and written past their ends.
constexpr size_t kSlack = 32;

// Adds `N` weighted rows to `sum`, or starts it with them.
template <int N, bool kStarts, typename T>
void add_rows(const T* row, size_t stride, const float* weights, size_t size, float* sum) {
  float w[N];
  std::copy_n(weights, N, w);
  vectorized([=] {
    float* __restrict to = sum;
    for (size_t i = 0; i < size; ++i) {
      float value = w[0] * static_cast<float>(row[i]);
      if (!kStarts) value = to[i] + value;
      for (int k = 1; k < N; ++k) value += w[k] * static_cast<float>(row[k * stride + i]);
      to[i] = value;
    }
  });
}

#if defined(__x86_64__)

// Compilers widen bytes to floats in many steps, where one instruction does it.
template <int N, bool kStarts>
FEEDLINE_AVX2 void add_byte_rows(const uint8_t* row, size_t stride, const float* weights,
                                 size_t size, float* sum) {
  __m256 w[N];
  for (int k = 0; k < N; ++k) w[k] = _mm256_set1_ps(weights[k]);
  size_t i = 0;
  for (; i + 8 <= size; i += 8) {
    __m256 value = kStarts ? _mm256_setzero_ps() : _mm256_loadu_ps(sum + i);
    for (int k = 0; k < N; ++k) {
      const __m256i wide = _mm256_cvtepu8_epi32(_mm_loadu_si64(row + k * stride + i));
      const __m256 product = w[k] * _mm256_cvtepi32_ps(wide);
      value = kStarts && k == 0 ? product : value + product;
    }
    _mm256_storeu_ps(sum + i, value);
  }
  for (; i < size; ++i) {
    float value = kStarts ? 0 : sum[i];
    for (int k = 0; k < N; ++k) value += weights[k] * row[k * stride + i];
    sum[i] = value;
  }
}

// Sums two output pixels at a time. `N` is the number of taps, or 0 to take it from `taps`.
template <int N>
FEEDLINE_AVX2 void sum_pixel_pairs(const float* row, const int* offsets, const float* weights,
                                   int taps, size_t pixels, size_t channels, float* to) {
  if (N) taps = N;
  for (size_t x = 0; x < pixels; x += 2, to += 2 * channels) {
    const float *left = row + offsets[x], *right = row + offsets[x + 1];
    __m256 sum = _mm256_loadu2_m128(right, left) * _mm256_loadu_ps(weights);
    for (int k = 1; k < taps; ++k) {
      const __m256 both = _mm256_loadu2_m128(right + k * channels, left + k * channels);
      sum += both * _mm256_loadu_ps(weights + k * 2 * kLanes);
    }
    weights += taps * 2 * kLanes;
    _mm_storeu_ps(to, _mm256_castps256_ps128(sum));
    _mm_storeu_ps(to + channels, _mm256_extractf128_ps(sum, 1));
  }
}

FEEDLINE_AVX2 void round_to_bytes(const float* from, size_t size, uint8_t* to) {
  const __m256i order = _mm256_setr_epi32(0, 4, 1, 5, 2, 6, 3, 7);
  for (size_t i = 0; i < size; i += 32) {
    __m256i parts[4];
    for (int k = 0; k < 4; ++k) parts[k] = _mm256_cvtps_epi32(_mm256_loadu_ps(from + i + 8 * k));
    const __m256i packed = _mm256_packus_epi16(_mm256_packs_epi32(parts[0], parts[1]),
                                               _mm256_packs_epi32(parts[2], parts[3]));
    _mm256_storeu_si256(reinterpret_cast<__m256i*>(to + i),
                        _mm256_permutevar8x32_epi32(packed, order));
  }
}

#endif

template <int N, typename T>
void add_some_rows(bool starts, const T* row, size_t stride, const float* weights, size_t size,
                   float* sum) {
#if defined(__x86_64__)
  if constexpr (std::is_same_v<T, uint8_t>) {
    const auto add = starts ? add_byte_rows<N, true> : add_byte_rows<N, false>;
    if (uses_avx2()) return add(row, stride, weights, size, sum);
  }
#endif
  (starts ? add_rows<N, true, T> : add_rows<N, false, T>)(row, stride, weights, size, sum);
}

}  // namespace

Resampler::Resampler(const ImageView& source, const Taps& rows, const Taps& columns)
    : source_(source),
      rows_(rows),
      columns_(columns),
      summed_((size_t{0} + source.width + columns.most) * source.channels + kSlack),
      output_(columns.size() * source.channels + kSlack),
      rounded_(output_.size() * bytes_of(source.sample) / sizeof(double) + 1) {
#if defined(__x86_64__)
  // The SIMD path gives every output the same number of taps, and 0 times a float's NaN is not 0.
  const bool is_finite = source.sample < Sample::kFloat32;
  if (!uses_avx2() || source.channels > kLanes || !is_finite) return;
  const size_t even = (columns.size() + 1) / 2 * 2;
  offsets_.resize(even);
  lane_weights_.resize(even * columns.most * kLanes);
  for (size_t x = 0; x < columns.size(); ++x) {
    offsets_[x] = columns.first[x] * source.channels;
    float* lanes = &lane_weights_[(x / 2 * 2 * columns.most + x % 2) * kLanes];
    for (int k = 0; k < columns.count[x]; ++k) {
      std::fill_n(lanes + k * 2 * kLanes, kLanes, columns.weights_of(x)[k]);
    }
  }
#endif
}

const float* Resampler::row(int y) {
  sum_rows(y);
  sum_columns();
  return output_.data();
}

const uint8_t* Resampler::rounded_row(int y) {
  const float* from = row(y);
  if (source_.sample == Sample::kFloat32) return reinterpret_cast<const uint8_t*>(from);
  auto* bytes = reinterpret_cast<uint8_t*>(rounded_.data());
  const size_t size = columns_.size() * source_.channels;
#if defined(__x86_64__)
  if (source_.sample == Sample::kUint8 && uses_avx2()) {
    round_to_bytes(from, size, bytes);
    return bytes;
  }
#endif
  with_type(source_.sample, [&](auto zero) {
    using T = decltype(zero);
    vectorized([=] {
      for (size_t i = 0; i < size; ++i) reinterpret_cast<T*>(bytes)[i] = to_sample<T>(from[i]);
    });
  });
  return bytes;
}

void Resampler::sum_rows(int y) {
  with_type(source_.sample, [&](auto zero) {
    using T = decltype(zero);
    constexpr decltype(&add_some_rows<1, T>) kAdders[] = {add_some_rows<1, T>, add_some_rows<2, T>,
                                                          add_some_rows<3, T>, add_some_rows<4, T>};
    const size_t size = size_t{1} * source_.width * source_.channels;
    for (int k = 0, count = rows_.count[y]; k < count; k += 4) {
      const T* row = reinterpret_cast<const T*>(source_.row(rows_.first[y] + k));
      kAdders[std::min(count - k, 4) - 1](k == 0, row, source_.stride / sizeof(T),
                                          rows_.weights_of(y) + k, size, summed_.data());
    }
  });
}

void Resampler::sum_columns() {
  const size_t channels = source_.channels, pixels = columns_.size();
#if defined(__x86_64__)
  if (!offsets_.empty()) {
    constexpr decltype(&sum_pixel_pairs<0>) kSummers[] = {
        sum_pixel_pairs<0>, sum_pixel_pairs<1>, sum_pixel_pairs<2>, sum_pixel_pairs<3>,
        sum_pixel_pairs<4>, sum_pixel_pairs<5>, sum_pixel_pairs<6>};
    const int taps = columns_.most;
    return kSummers[taps <= 6 ? taps : 0](summed_.data(), offsets_.data(), lane_weights_.data(),
                                          taps, pixels, channels, output_.data());
  }
#endif
  // Lanes past the last channel hold rubbish, which the next pixel overwrites.
  for (size_t x = 0; x < pixels; ++x) {
    const float* weights = columns_.weights_of(x);
    for (size_t channel = 0; channel < channels; channel += kLanes) {
      const float* from = &summed_[columns_.first[x] * channels + channel];
      const auto tap = [&](int k) {
        return load<Pixel>(reinterpret_cast<const uint8_t*>(from + k * channels)) * weights[k];
      };
      Pixel sum = tap(0);
      for (int k = 1; k < columns_.count[x]; ++k) sum += tap(k);
      std::memcpy(&output_[x * channels + channel], &sum, sizeof sum);
    }
  }
}

}  // namespace feedline

#include "image/resampler_simd.h"

#if defined(__x86_64__)

#include <immintrin.h>

namespace feedline {
namespace {

constexpr int kWideLanes = 16, kWindow = 32, kPixelLanes = 4;
constexpr __mmask16 kAll = 0xffff;  // the unmasked forms draw a false warning from GCC 12

bool uses_avx512() { return active_isa() == Isa::kAvx512; }

// Calls `use` with a small count as a constant, so that its loops unroll.
template <typename Use>
void with_count(int count, Use&& use) {
  if (count == 2) return use(std::integral_constant<int, 2>());
  if (count == 3) return use(std::integral_constant<int, 3>());
  if (count == 4) return use(std::integral_constant<int, 4>());
  use(count);
}

template <typename Count>
FEEDLINE_AVX2 void sum_rows_avx2(const uint8_t* row, size_t stride, const float* __restrict weights,
                                 Count count, size_t size, float* __restrict to) {
  for (size_t next = 0; next < size; next += 8) {
    const size_t i = std::min(next, size - 8);  // the last vector overlaps the one before
    __m256 sum{};
    for (int k = 0; k < count; ++k) {
      const __m256i wide = _mm256_cvtepu8_epi32(_mm_loadu_si64(row + k * stride + i));
      const __m256 product = _mm256_cvtepi32_ps(wide) * weights[k];
      sum = k ? sum + product : product;
    }
    _mm256_storeu_ps(to + i, sum);
  }
}

template <typename Count>
FEEDLINE_AVX512 void sum_rows_avx512(const uint8_t* row, size_t stride,
                                     const float* __restrict weights, Count count, size_t size,
                                     float* __restrict to) {
  for (size_t next = 0; next < size; next += kWideLanes) {
    const size_t i = std::min(next, size - kWideLanes);
    __m512 sum{};
    for (int k = 0; k < count; ++k) {
      const __m128i bytes = _mm_loadu_si128(reinterpret_cast<const __m128i*>(row + k * stride + i));
      const __m512i wide = _mm512_maskz_cvtepu8_epi32(kAll, bytes);
      const __m512 product = _mm512_maskz_cvtepi32_ps(kAll, wide) * weights[k];
      sum = k ? sum + product : product;
    }
    _mm512_storeu_ps(to + i, sum);
  }
}

// Lanes past a pixel's last channel hold rubbish, which the next pixel overwrites.
template <typename Count>
FEEDLINE_AVX2 void sum_pairs(const float* row, const int* offsets, size_t pixels,
                             const float* weights, Count taps, size_t channels, float* to) {
  for (size_t x = 0; x < pixels; x += 2, to += 2 * channels) {
    const float *left = row + offsets[x], *right = row + offsets[x + 1];
    __m256 sum{};
    for (int k = 0; k < taps; ++k, weights += 2 * kPixelLanes) {
      const __m256 both = _mm256_loadu2_m128(right + k * channels, left + k * channels);
      sum = k ? sum + both * _mm256_load_ps(weights) : both * _mm256_load_ps(weights);
    }
    _mm_storeu_ps(to, _mm256_castps256_ps128(sum));
    _mm_storeu_ps(to + channels, _mm256_extractf128_ps(sum, 1));
  }
}

template <typename Count>
FEEDLINE_AVX512 void sum_windows(const float* row, const int* offsets, size_t windows,
                                 const int* picks, const float* weights, Count taps, int channels,
                                 float* to) {
  const __m512i next_pixel = _mm512_set1_epi32(channels);
  for (size_t i = 0; i < windows; ++i, picks += kWideLanes, to += kWideLanes) {
    const __m512 low = _mm512_loadu_ps(row + offsets[i]);
    const __m512 high = _mm512_loadu_ps(row + offsets[i] + kWideLanes);
    __m512i places = _mm512_loadu_si512(picks);
    __m512 sum{};
    for (int k = 0; k < taps; ++k, weights += kWideLanes) {
      const __m512 product = _mm512_permutex2var_ps(low, places, high) * _mm512_load_ps(weights);
      sum = k ? sum + product : product;
      places = _mm512_add_epi32(places, next_pixel);
    }
    _mm512_store_ps(to, sum);
  }
}

}  // namespace

void sum_byte_rows(const uint8_t* row, size_t stride, const float* weights, int count, size_t size,
                   float* to) {
  with_count(count, [&](auto rows) {
    uses_avx512() ? sum_rows_avx512(row, stride, weights, rows, size, to)
                  : sum_rows_avx2(row, stride, weights, rows, size, to);
  });
}

FEEDLINE_AVX2 void round_to_bytes(const float* from, size_t size, uint8_t* to) {
  const __m256i order = _mm256_setr_epi32(0, 4, 1, 5, 2, 6, 3, 7);
  for (size_t i = 0; i < size; i += 32) {
    __m256i parts[4];
    for (int k = 0; k < 4; ++k) parts[k] = _mm256_cvtps_epi32(_mm256_load_ps(from + i + 8 * k));
    const __m256i packed = _mm256_packus_epi16(_mm256_packs_epi32(parts[0], parts[1]),
                                               _mm256_packs_epi32(parts[2], parts[3]));
    _mm256_storeu_si256(reinterpret_cast<__m256i*>(to + i),
                        _mm256_permutevar8x32_epi32(packed, order));
  }
}

ColumnSums::ColumnSums(const Taps& columns, int channels)
    : taps_(columns.most), channels_(channels) {
  if (!uses_avx512() || !lay_out_windows(columns)) lay_out_pairs(columns);
}

bool ColumnSums::lay_out_windows(const Taps& columns) {
  const size_t size = columns.size() * channels_, windows = (size + kWideLanes - 1) / kWideLanes;
  std::vector<int> picks(windows * kWideLanes), offsets(windows);
  for (size_t x = 0, i = 0; x < columns.size(); ++x) {
    for (int c = 0; c < channels_; ++c) picks[i++] = columns.first[x] * channels_ + c;
  }
  std::fill(picks.begin() + size, picks.end(), picks[size - 1]);
  for (size_t window = 0; window < windows; ++window) {
    int* own = &picks[window * kWideLanes];
    const auto [low, high] = std::minmax_element(own, own + kWideLanes);
    if (*high - *low + (taps_ - 1) * channels_ >= kWindow) return false;
    offsets[window] = *low;
    for (int lane = 0; lane < kWideLanes; ++lane) own[lane] -= offsets[window];
  }
  picks_ = std::move(picks);
  offsets_ = std::move(offsets);
  weights_ = FloatRow(picks_.size() * taps_);
  for (size_t x = 0, i = 0; x < columns.size(); ++x) {
    for (int c = 0; c < channels_; ++c, ++i) {
      float* lane = weights_.data() + i / kWideLanes * kWideLanes * taps_ + i % kWideLanes;
      for (int k = 0; k < taps_; ++k) lane[k * kWideLanes] = columns.weights_of(x)[k];
    }
  }
  return true;
}

void ColumnSums::lay_out_pairs(const Taps& columns) {
  offsets_.resize((columns.size() + 1) / 2 * 2);
  weights_ = FloatRow(offsets_.size() * taps_ * kPixelLanes);
  for (size_t x = 0; x < columns.size(); ++x) {
    offsets_[x] = columns.first[x] * channels_;
    float* lanes = weights_.data() + (x / 2 * 2 * taps_ + x % 2) * kPixelLanes;
    for (int k = 0; k < taps_; ++k) {
      std::fill_n(lanes + k * 2 * kPixelLanes, kPixelLanes, columns.weights_of(x)[k]);
    }
  }
}

void ColumnSums::sum(const float* row, float* to) const {
  with_count(taps_, [&](auto taps) {
    const int* offsets = offsets_.data();
    const float* weights = weights_.data();
    if (picks_.empty())
      return sum_pairs(row, offsets, offsets_.size(), weights, taps, channels_, to);
    sum_windows(row, offsets, offsets_.size(), picks_.data(), weights, taps, channels_, to);
  });
}

}  // namespace feedline

#endif

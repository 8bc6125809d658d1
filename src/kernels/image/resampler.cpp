#include "image/resampler.h"

namespace feedline {
namespace {

// A pixel of up to four channels, which compilers keep in one register on any CPU.
using Pixel = float __attribute__((vector_size(16)));
constexpr int kLanes = 4;

// Rows of an array are often not in the CPU's caches, and too short for it to see the pattern.
constexpr int kRowsFetchedAhead = 6;

}  // namespace

Resampler::Resampler(const ImageView& source, const Taps& rows, const Taps& columns)
    : source_(source),
      rows_(rows),
      columns_(columns),
      summed_((size_t{0} + source.width + columns.most) * source.channels),
      output_(columns.size() * source.channels),
      rounded_(columns.size() * source.pixel_bytes() / sizeof(float)) {
#if defined(__x86_64__)
  const bool is_finite = source.sample < Sample::kFloat32;
  if (uses_avx2() && is_finite && source.channels <= ColumnSums::kMostChannels) {
    simd_sums_.emplace(columns, source.channels);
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
  const size_t size = size_t{1} * source_.width * source_.channels;
  const int first = rows_.first[y], count = rows_.count[y];
  for (const int stop = std::min(first + count + kRowsFetchedAhead, source_.height);
       fetched_ < stop; ++fetched_) {
    const uint8_t* row = source_.row(fetched_);
    for (size_t i = 0, end = source_.row_bytes(); i < end; i += kCacheLine)
      __builtin_prefetch(row + i, 0, 2);
  }
#if defined(__x86_64__)
  if (source_.sample == Sample::kUint8 && size >= kFewestRowBytes && uses_avx2()) {
    return sum_byte_rows(source_.row(first), source_.stride, rows_.weights_of(y), count, size,
                         summed_.data());
  }
#endif
  for (int k = 0; k < count; ++k) {
    with_type(source_.sample, [&](auto zero) {
      const auto* row = reinterpret_cast<const decltype(zero)*>(source_.row(first + k));
      vectorized([=, weight = rows_.weights_of(y)[k], to = summed_.data()] {
        if (k == 0) {
          for (size_t i = 0; i < size; ++i) to[i] = static_cast<float>(row[i]) * weight;
        } else {
          for (size_t i = 0; i < size; ++i) to[i] += static_cast<float>(row[i]) * weight;
        }
      });
    });
  }
}

void Resampler::sum_columns() {
#if defined(__x86_64__)
  if (simd_sums_) return simd_sums_->sum(summed_.data(), output_.data());
#endif
  const size_t channels = source_.channels, pixels = columns_.size();
  // Lanes past the last channel hold rubbish, which the next pixel overwrites.
  for (size_t x = 0; x < pixels; ++x) {
    const float* weights = columns_.weights_of(x);
    for (size_t channel = 0; channel < channels; channel += kLanes) {
      const float* from = summed_.data() + columns_.first[x] * channels + channel;
      const auto tap = [&](int k) {
        return load<Pixel>(reinterpret_cast<const uint8_t*>(from + k * channels)) * weights[k];
      };
      Pixel sum = tap(0);
      for (int k = 1; k < columns_.count[x]; ++k) sum += tap(k);
      std::memcpy(output_.data() + x * channels + channel, &sum, sizeof sum);
    }
  }
}

}  // namespace feedline

// Turns colours gray as TensorFlow has libpng do it. Every rounding matters, since the result is
// often a mask's labels.
#pragma once

#include <cmath>
#include <vector>

#include "png/chunks.h"

namespace feedline::png {

// Gammas are in 100000ths.
constexpr double kLinearGamma = 100'000;

inline double divide_gammas(double a, double b) { return std::floor(a * kLinearGamma / b + 0.5); }
inline bool is_nearly_linear(double gamma) { return std::abs(gamma - kLinearGamma) <= 5'000; }

// A weighted mean of red, green and blue. If the file states a gamma, it is one of linear light.
class GrayMixer {
 public:
  // `keeps_16_bits` is whether the caller will use the low bytes of a 16-bit file.
  GrayMixer(const File& file, bool keeps_16_bits);

  // The values have 16 bits if the file has, and 8 otherwise.
  uint16_t mix(uint32_t red, uint32_t green, uint32_t blue) const {
    if (to_linear_.empty()) return (weigh(red, green, blue) + (is_deep_ ? kHalf : 0)) >> 15;
    if (red == green && red == blue) return of_gray_[red >> shift_];
    const uint32_t sum =
        weigh(to_linear_[red >> shift_], to_linear_[green >> shift_], to_linear_[blue >> shift_]);
    return from_linear_[(sum + kHalf) >> 15 >> shift_];
  }

 private:
  static constexpr uint32_t kHalf = 1 << 14;

  // 0.299, 0.587 and the rest, in 32768ths.
  static uint32_t weigh(uint32_t red, uint32_t green, uint32_t blue) {
    return 9797 * red + 19234 * green + 3737 * blue;
  }

  bool is_deep_;
  int shift_ = 0;  // the low bits that the tables ignore
  std::vector<uint16_t> to_linear_, from_linear_, of_gray_;
};

}  // namespace feedline::png

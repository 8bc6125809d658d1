#include "png/gray.h"

#include <algorithm>

namespace feedline::png {
namespace {

using Table = std::vector<uint16_t>;

// Raises a fraction of 1 to a power, and scales it to `top`.
uint32_t raise(double fraction, double gamma, uint32_t top) {
  return std::floor(top * std::pow(fraction, gamma * 0.00001) + 0.5);
}

// Maps 0 to `last` onto 0 to `top`.
Table power_table(uint32_t last, uint32_t top, double gamma) {
  Table table(last + 1);
  for (uint32_t at = 0; at <= last; ++at) {
    table[at] = is_nearly_linear(gamma) ? (at * top + (last + 1) / 2) / last
                                        : raise(at * (1.0 / last), gamma, top);
  }
  return table;
}

// Maps 0 to `last` onto the nearest of 256 levels, each of which is spelled with 16 bits.
Table level_table(uint32_t last, double gamma) {
  Table table;
  for (uint32_t level = 0; level < 65535; level += 257) {
    const uint32_t halfway = raise((level + 128) / 65535.0, gamma, 65535);
    table.resize((halfway * last + 32768) / 65535 + 1, level);
  }
  table.resize(last + 1, 65535);
  return table;
}

}  // namespace

GrayMixer::GrayMixer(const File& file, bool keeps_16_bits) : is_deep_(file.depth == 16) {
  if (!file.gamma) return;
  const double inverse = divide_gammas(kLinearGamma, file.gamma);
  if (is_nearly_linear(file.gamma) && is_nearly_linear(inverse)) return;
  if (is_deep_) {
    const int unused = file.significant_bits ? 16 - file.significant_bits : 0;
    shift_ = std::clamp(unused, keeps_16_bits ? 0 : 5, 8);
  }
  const uint32_t top = is_deep_ ? 65535 : 255, last = top >> shift_;
  to_linear_ = power_table(last, top, inverse);
  from_linear_ = power_table(last, top, divide_gammas(kLinearGamma, inverse));
  of_gray_ = is_deep_ && !keeps_16_bits
                 ? level_table(last, std::floor(file.gamma * 0.00001 * inverse + 0.5))
                 : power_table(last, top, kLinearGamma);
}

}  // namespace feedline::png

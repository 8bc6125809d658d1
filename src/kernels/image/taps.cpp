// Positions are worked out in float, as TensorFlow and torch do. In double, a nearest filter would
// sometimes take the neighbour of their pixel.
#include "image/taps.h"

#include <algorithm>
#include <climits>
#include <cmath>

namespace feedline {
namespace {

constexpr float kPi = 3.14159265358979f;

// Keys' cubic, whose slope at a distance of 1 is `a`.
float cubic(float x, float a) {
  if (x < 1) return ((a + 2) * x - (a + 3)) * x * x + 1;
  return x < 2 ? a * (((x - 5) * x + 8) * x - 4) : 0;
}

float lanczos(float x, float radius) {
  if (x < 1e-3f) return 1;
  if (x >= radius || x == std::floor(x)) return 0;
  return radius * std::sin(kPi * x) * std::sin(kPi * x / radius) / (kPi * kPi * x * x);
}

// Mitchell and Netravali's cubic, with B and C of 1/3.
float mitchell(float x) {
  if (x < 1) return ((21 * x - 36) * x * x + 16) / 18;
  return x < 2 ? (((-7 * x + 36) * x - 60) * x + 32) / 18 : 0;
}

float radius_of(Filter filter) {
  switch (filter) {
    case Filter::kTriangle:
      return 1;
    case Filter::kGaussian:
      return 1.51;
    case Filter::kLanczos3:
      return 3;
    case Filter::kLanczos5:
      return 5;
    default:
      return 2;
  }
}

float weight_at(Filter filter, float distance) {
  switch (filter) {
    case Filter::kTriangle:
      return std::max(0.f, 1 - distance);
    case Filter::kGaussian:
      return distance < 1.5f ? std::exp(-2 * distance * distance) : 0;
    case Filter::kLanczos3:
      return lanczos(distance, 3);
    case Filter::kLanczos5:
      return lanczos(distance, 5);
    case Filter::kMitchell:
      return mitchell(distance);
    case Filter::kSharpCubic:
      return cubic(distance, -0.75f);
    default:
      return cubic(distance, -0.5f);
  }
}

}  // namespace

int Scaling::nearest(int output) const {
  const float place = filter == Filter::kNearest ? output + 0.5f : output;
  return std::min<int64_t>(place * (static_cast<float>(inputs) / outputs), inputs - 1);
}

Taps::Taps(const Scaling& scaling, const std::vector<int>& outputs) {
  const auto [filter, antialias, inputs, all_outputs] = scaling;
  const bool is_area = filter == Filter::kArea;
  const bool repeats_edge = is_area || filter == Filter::kSharpCubic;
  // The Gaussian jumps to 0, so a tap at its edge counts only if it is rounded as in TensorFlow.
  const float scale = filter == Filter::kGaussian ? 1 / (static_cast<float>(all_outputs) / inputs)
                                                  : static_cast<float>(inputs) / all_outputs;
  const float spread = antialias ? std::max(scale, 1.f) : 1, per_input = 1 / spread;
  const float reach = is_area ? scale / 2 + 0.5f : radius_of(filter) * spread;
  const int64_t widest = static_cast<int64_t>(2 * reach) + 2;
  stride = std::min<int64_t>(widest, inputs);
  weights.assign(outputs.size() * stride, 0);
  first.reserve(outputs.size());
  count.reserve(outputs.size());
  for (const int output : outputs) {
    float centre = (output + 0.5f) * scale - 0.5f;
    if (filter == Filter::kSteppedCubic) centre = std::nearbyint(centre * 1024) / 1024;
    const auto inside = [last = inputs - 1](int64_t at) {
      return std::clamp<int64_t>(at, 0, last);
    };
    const int64_t low = static_cast<int64_t>(std::floor(double{centre} - reach)) + 1;
    const int64_t high = std::min<int64_t>(std::ceil(double{centre} + reach) - 1, low + widest - 1);
    const int lowest = inside(low), used = inside(high) - lowest + 1;
    float* own = &weights[first.size() * stride];
    float total = 0;
    for (int64_t at = low; at <= high; ++at) {
      if (at != inside(at) && !repeats_edge) continue;
      const float weight = is_area ? std::min(at + 1.0, (output + 1.0) * inputs / all_outputs) -
                                         std::max(at + 0.0, (output + 0.0) * inputs / all_outputs)
                                   : weight_at(filter, std::abs(at - centre) * per_input);
      if (is_area && weight <= 0) continue;
      own[inside(at) - lowest] += weight;
      total += weight;
    }
    if (total == 0) own[0] = total = 1;  // only where a huge size has cost float its precision
    for (int i = 0; i < used; ++i) own[i] /= total;
    first.push_back(lowest);
    count.push_back(used);
  }
  finish();
}

Taps::Taps(const std::vector<float>& positions) : stride(2) {
  for (const float position : positions) {
    const float fraction = position - std::floor(position);
    first.push_back(static_cast<int>(position));
    count.push_back(fraction > 0 ? 2 : 1);
    weights.insert(weights.end(), {1 - fraction, fraction});
  }
  finish();
}

void Taps::finish() {
  start = INT_MAX;
  for (size_t i = 0; i < size(); ++i) {
    start = std::min(start, first[i]);
    stop = std::max(stop, first[i] + count[i]);
    most = std::max(most, count[i]);
  }
  for (int& each : first) each -= start;
}

}  // namespace feedline

// Taps: which inputs, with which weights, make each output along one axis of a resize.
#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

namespace feedline {

enum class Filter {
  kNearest,       // the input under the output's centre
  kNearestFloor,  // the input under the output's first edge, as torch's "nearest"
  kArea,
  kTriangle,
  kCubic,
  kSteppedCubic,  // TensorFlow's without antialiasing, which rounds positions to 1/1024
  kSharpCubic,    // torch's without antialiasing, which repeats the edge
  kLanczos3,
  kLanczos5,
  kGaussian,
  kMitchell,
};

inline bool is_nearest(Filter filter) { return filter <= Filter::kNearestFloor; }

// One axis of a resize.
struct Scaling {
  Filter filter;
  bool antialias;
  int inputs, outputs;

  // The input that a nearest filter takes for an output.
  int nearest(int output) const;
};

struct Taps {
  // The taps of some of a scaling's outputs, in the order given.
  Taps(const Scaling& scaling, const std::vector<int>& outputs);
  // The taps that interpolate linearly at each position. Input i lies at position i.
  explicit Taps(const std::vector<float>& positions);

  size_t size() const { return first.size(); }
  const float* weights_of(size_t output) const { return &weights[output * stride]; }

  // The outputs use the inputs from `start` to before `stop`, and `first` counts from `start`.
  int start = 0, stop = 0;
  std::vector<int> first, count;
  int most = 0;  // the largest count
  // Each output has `stride` weights, of which those after its count are 0.
  std::vector<float> weights;
  size_t stride = 0;

 private:
  void finish();
};

}  // namespace feedline

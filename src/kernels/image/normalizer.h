// Writes an image's rows as floats with a chosen mean and deviation, in either layout.
#pragma once

#include <vector>

#include "image/image.h"

namespace feedline {

struct Normalization {
  // For values from 0 to 1. Each has a number for each channel, or one for all.
  std::vector<double> mean, deviation;
  Sample sample;
  bool channels_first;
};

class Normalizer {
 public:
  // Throws ImageError if the normalization does not suit such an image.
  Normalizer(const Normalization& normalization, ImageShape input);

  // Writes row `y` of the image that starts at `image`.
  void write(const uint8_t* row, int y, uint8_t* image);

 private:
  void to_floats(const uint8_t* row, float* to, size_t plane_size) const;

  ImageShape input_;
  Sample output_;
  size_t planes_;
  // A sample becomes sample * scale + shift. With one plane, they repeat for a whole row.
  std::vector<float> scales_, shifts_;
  std::vector<float> floats_;  // a row on its way to 16 bits
};

}  // namespace feedline

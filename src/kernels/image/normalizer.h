// Writes an image's rows as floats with a chosen mean and deviation, in either layout.
#pragma once

#include <vector>

#include "image/destination.h"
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

  // Writes row `y` of the image.
  void write(const uint8_t* row, int y, Destination image);

 private:
  void to_floats(const uint8_t* row);

  ImageShape input_;
  Sample output_;
  size_t planes_;
  // A sample becomes sample * scale + shift. With one plane, they repeat for a whole row.
  std::vector<float> scales_, shifts_;
  // One row, plane after plane.
  std::vector<float> floats_;
  std::vector<uint16_t> halves_;
};

}  // namespace feedline

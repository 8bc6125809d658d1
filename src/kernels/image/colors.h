// Changes of brightness, contrast, saturation and hue, as torchvision defines them.
#pragma once

#include <vector>

#include "base/buffer.h"
#include "image/image.h"

namespace feedline {

struct ColorChange {
  enum Kind { kBrightness, kContrast, kSaturation, kHue } kind;
  float amount;  // a factor, or for the hue a part of a turn from -0.5 to 0.5
};

// Makes the changes in turn, in place. Throws ImageError unless the image is gray or RGB.
void change_colors(const std::vector<ColorChange>& changes, ImageShape shape, uint8_t* pixels,
                   Buffer& scratch);

}  // namespace feedline

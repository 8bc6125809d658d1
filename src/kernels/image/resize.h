// tf.image's resizes, which give floats.
#pragma once

#include "image/image.h"
#include "image/taps.h"

namespace feedline {

void resize_to_floats(const ImageView& image, int height, int width, Filter filter, bool antialias,
                      float* to);

// Samples a box, whose corners (top, left, bottom, right) go from 0 at the first pixel to 1 at the
// last. What lies outside the image gets the value `outside`.
void sample_box(const ImageView& image, const float* corners, int height, int width, bool nearest,
                float outside, float* to);

}  // namespace feedline

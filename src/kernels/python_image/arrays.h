// Images to and from NumPy arrays.
#pragma once

#include "image/image.h"
#include "python/support.h"

namespace feedline::python {

// The images of a contiguous array of the shape [count, height, width, channels].
struct ImageArray {
  explicit ImageArray(nb::handle array);

  ImageView operator[](size_t index) const { return {shape, data + index * shape.bytes()}; }

  size_t count;
  ImageShape shape;
  uint8_t* data;
};

// Throws TypeError if no kernel takes the dtype.
Sample sample_of(PyArray_Descr* dtype);

}  // namespace feedline::python

#include "python_image/arrays.h"

namespace feedline::python {

Sample sample_of(PyArray_Descr* dtype) {
  const npy_intp bytes = PyDataType_ELSIZE(dtype);
  const auto is = [&](char kind, int size) { return dtype->kind == kind && bytes == size; };
  if (is('b', 1)) return Sample::kBool;
  if (is('u', 1)) return Sample::kUint8;
  if (is('u', 2)) return Sample::kUint16;
  if (is('i', 2)) return Sample::kInt16;
  if (is('i', 4)) return Sample::kInt32;
  if (is('i', 8)) return Sample::kInt64;
  if (is('f', 4)) return Sample::kFloat32;
  if (is('f', 8)) return Sample::kFloat64;
  throw nb::type_error("the image kernels do not take this dtype");
}

ImageArray::ImageArray(nb::handle array) {
  PyArrayObject* images = as_array(array);
  if (!PyArray_Check(array.ptr()) || PyArray_NDIM(images) != 4 || !PyArray_ISCARRAY_RO(images)) {
    throw nb::type_error("expected a contiguous array of four axes");
  }
  const npy_intp* sizes = PyArray_DIMS(images);
  if (!sizes[1] || !sizes[2] || !sizes[3]) throw nb::value_error("the images are empty");
  check_image_size(sizes[1], sizes[2], sizes[3] * PyArray_ITEMSIZE(images));
  count = sizes[0];
  shape = {int(sizes[1]), int(sizes[2]), int(sizes[3]), sample_of(PyArray_DESCR(images))};
  data = data_of(array);
}

}  // namespace feedline::python

// The functions on single images: JPEG, and tf.image's resizes.
#include <nanobind/stl/array.h>
#include <nanobind/stl/optional.h>

#include "image/jpeg.h"
#include "image/resize.h"
#include "python_image/arrays.h"

namespace feedline::python {
namespace {

nb::tuple jpeg_shape(nb::bytes file) {
  const JpegHeader header(view_of_bytes(file));
  return nb::make_tuple(header.height, header.width, header.components);
}

nb::object decode(nb::bytes file, int channels, size_t max_implied_bytes,
                  std::optional<std::array<int, 4>> window, int ratio, bool fancy_upsampling,
                  bool fast_dct, bool recovers_cut) {
  if (channels < 0 || channels == 2 || channels > 4 || ratio < 1 || 8 % ratio) {
    throw nb::value_error("the channels or the ratio are not supported");
  }
  const JpegHeader header(view_of_bytes(file));
  const ImageShape shape = header.checked_shape(channels, max_implied_bytes);
  const int height = (shape.height + ratio - 1) / ratio, width = (shape.width + ratio - 1) / ratio;
  const auto [top, left, rows, columns] = window.value_or(std::array{0, 0, height, width});
  if (top < 0 || left < 0 || rows < 1 || columns < 1 || rows > height - top ||
      columns > width - left) {
    throw nb::value_error("the window is outside the image");
  }
  nb::object pixels = new_array(builtin_dtype(NPY_UINT8), {rows, columns, shape.channels});
  uint8_t* to = data_of(pixels);
  {
    const ReleaseGil released;
    JpegMemory memory;
    const JpegDecoding options{shape.channels, ratio, fancy_upsampling, fast_dct, recovers_cut};
    const ImageView decoded = decode_jpeg(header, options, {top, left, rows, columns}, memory);
    const size_t bytes = decoded.row_bytes();
    for (int y = 0; y < rows; ++y) std::memcpy(to + y * bytes, decoded.row(y), bytes);
  }
  return pixels;
}

nb::bytes encode(nb::handle array, int quality, bool progressive, bool optimizes,
                 bool downsamples_chroma, int unit, int x_density, int y_density, nb::bytes xmp) {
  const ImageArray images(array);
  if (images.count != 1 || images.shape.sample != Sample::kUint8) {
    throw nb::type_error("expected one image of uint8");
  }
  const JpegEncoding options{quality, progressive, optimizes, downsamples_chroma,
                             unit,    x_density,   y_density, to_string(xmp)};
  std::string file;
  {
    const ReleaseGil released;
    file = encode_jpeg(images[0], options);
  }
  return nb::bytes(file.data(), file.size());
}

// Makes `count` images of floats, each by `fill(index, pixels)`, without the GIL.
template <typename Fill>
nb::object float_images(size_t count, int height, int width, int channels, Fill&& fill) {
  if (height < 1 || width < 1) throw nb::value_error("the size must be positive");
  check_image_size(height, width, channels * sizeof(float));
  nb::object result =
      new_array(builtin_dtype(NPY_FLOAT32), {npy_intp(count), height, width, channels});
  float* to = data_of<float>(result);
  {
    const ReleaseGil released;
    for (size_t i = 0; i < count; ++i) fill(i, to + i * height * width * channels);
  }
  return result;
}

nb::object resize_images(nb::handle array, int height, int width, Filter filter, bool antialias) {
  const ImageArray images(array);
  return float_images(images.count, height, width, images.shape.channels, [&](size_t i, float* to) {
    resize_to_floats(images[i], height, width, filter, antialias, to);
  });
}

nb::object nearest_inputs(int inputs, int outputs) {
  if (inputs < 1 || outputs < 1) throw nb::value_error("the sizes must be positive");
  const Scaling scaling{Filter::kNearest, false, inputs, outputs};
  std::vector<int64_t> chosen(outputs);
  for (int i = 0; i < outputs; ++i) chosen[i] = scaling.nearest(i);
  return to_indices(chosen);
}

nb::object sample_boxes(nb::handle array, nb::handle boxes, nb::handle index_array, int height,
                        int width, bool nearest, float outside) {
  const ImageArray images(array);
  const Indices indices(index_array, images.count);
  const BorrowedBytes corners(boxes);
  if (corners.view().size != indices.size * 4 * sizeof(float)) {
    throw nb::value_error("expected four float32 for each box");
  }
  const auto* all = reinterpret_cast<const float*>(corners.view().data);
  return float_images(indices.size, height, width, images.shape.channels, [&](size_t i, float* to) {
    sample_box(images[indices.data[i]], all + 4 * i, height, width, nearest, outside, to);
  });
}

}  // namespace

void bind_image_functions(nb::module_& module) {
  nb::exception<ImageError>(module, "ImageError", PyExc_ValueError);
  nb::enum_<Filter>(module, "Filter")
      .value("NEAREST", Filter::kNearest)
      .value("NEAREST_FLOOR", Filter::kNearestFloor)
      .value("AREA", Filter::kArea)
      .value("TRIANGLE", Filter::kTriangle)
      .value("CUBIC", Filter::kCubic)
      .value("STEPPED_CUBIC", Filter::kSteppedCubic)
      .value("SHARP_CUBIC", Filter::kSharpCubic)
      .value("LANCZOS3", Filter::kLanczos3)
      .value("LANCZOS5", Filter::kLanczos5)
      .value("GAUSSIAN", Filter::kGaussian)
      .value("MITCHELL", Filter::kMitchell);
  module.def("libjpeg_turbo_version", libjpeg_turbo_version);
  module.def("jpeg_shape", jpeg_shape);
  module.def("decode_jpeg", decode, nb::arg(), nb::arg(), nb::arg(), nb::arg().none(), nb::arg(),
             nb::arg(), nb::arg(), nb::arg());
  module.def("encode_jpeg", encode);
  module.def("resize_images", resize_images);
  module.def("nearest_inputs", nearest_inputs);
  module.def("sample_boxes", sample_boxes);
}

}  // namespace feedline::python

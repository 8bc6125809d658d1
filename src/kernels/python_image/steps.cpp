// The steps of feedline.image, applied to many images in one call.
#include "image/steps.h"

#include <nanobind/stl/array.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/variant.h>
#include <nanobind/stl/vector.h>

#include "python_image/arrays.h"

namespace feedline::python {
namespace {

// An output of up to this size may still be in a cache when it is read.
constexpr size_t kCachedBytes = 8 << 20;
constexpr size_t kHeadersWorthReleasing = 128;

// The inputs of some steps: either encoded files or pixels. It keeps their memory alive.
struct ImageList {
  static ImageList of_files(nb::object strings, int channels, size_t max_implied_bytes) {
    if (channels < 0 || channels == 2 || channels > 4) throw nb::value_error("wrong channels");
    return {views_of(strings), {}, channels, max_implied_bytes, strings};
  }

  static ImageList of_arrays(nb::tuple arrays) {
    ImageList list{{}, {}, 0, 0, arrays};
    for (nb::handle array : arrays) {
      const ImageArray images(array);
      for (size_t i = 0; i < images.count; ++i) list.pixels.push_back(images[i]);
    }
    return list;
  }

  static ImageList of_rows(nb::object array, nb::handle index_array, size_t images_in_row) {
    const ImageArray images(array);
    const Indices rows(index_array, images.count / std::max<size_t>(images_in_row, 1));
    ImageList list{{}, {}, 0, 0, array};
    for (size_t i = 0; i < rows.size * images_in_row; ++i) {
      list.pixels.push_back(
          images[rows.data[i / images_in_row] * images_in_row + i % images_in_row]);
    }
    return list;
  }

  size_t size() const { return files.size() + pixels.size(); }

  size_t bytes() const {
    size_t total = 0;
    for (const View file : files) total += file.size;
    for (const ImageView& image : pixels) total += image.bytes();
    return total;
  }

  std::optional<std::tuple<int, int, int>> common_jpeg_shape() const {
    const ReleaseGil released(files.size() >= kHeadersWorthReleasing);
    std::optional<std::tuple<int, int, int>> common;
    for (const View file : files) {
      try {
        const ImageShape shape = JpegHeader(file).checked_shape(channels, max_implied_bytes);
        const std::tuple own(shape.height, shape.width, shape.channels);
        if (common.value_or(own) != own) return std::nullopt;
        common = own;
      } catch (const ImageError&) {
        return std::nullopt;
      }
    }
    return common;
  }

  std::vector<View> files;
  std::vector<ImageView> pixels;
  int channels;
  size_t max_implied_bytes;
  nb::object owner;
};

// What became of one image. With no error and no shape, it is a file for Python to decode.
struct Outcome {
  std::string error;
  ImageShape shape;
  Buffer pixels;
};

class ImageProgram {
 public:
  explicit ImageProgram(std::vector<ImageStep> steps) : steps_(std::move(steps)) {}

  nb::dict run(const ImageList& images, nb::handle key_array, size_t start, size_t stop,
               nb::handle out, bool is_fused, bool decodes_jpeg) const {
    const Indices keys(key_array);
    if (start > stop || stop > images.size() || keys.size != images.size()) {
      throw nb::index_error("the range or the keys do not fit the images");
    }
    std::optional<WritableBytes> destination;
    if (!out.is_none()) destination.emplace(out);
    std::vector<Outcome> outcomes(stop - start);
    {
      const ReleaseGil released;
      Workspace workspace;
      for (size_t i = start; i < stop; ++i) {
        Outcome& outcome = outcomes[i - start];
        const AllocateImage allocate = [&](ImageShape shape) -> Destination {
          outcome.shape = shape;
          if (!destination) return {(outcome.pixels = Buffer(shape.bytes())).data()};
          if (shape.bytes() * images.size() != destination->view().size) {
            throw std::logic_error("an image does not have the size that was foreseen");
          }
          return {destination->data() + i * shape.bytes(), destination->view().size > kCachedBytes};
        };
        const auto apply = [&](PendingImage image) {
          apply_steps(steps_, image, keys.data[i], is_fused, workspace, allocate);
        };
        try {
          if (images.files.empty()) {
            apply({images.pixels[i], workspace});
          } else if (decodes_jpeg && is_jpeg(images.files[i])) {
            const JpegHeader header(images.files[i]);
            apply({header, header.checked_shape(images.channels, images.max_implied_bytes),
                   workspace});
          }
        } catch (const ImageError& error) {
          outcome.error = error.what();
        }
      }
    }
    return describe(outcomes, start, images);
  }

 private:
  static nb::dict describe(std::vector<Outcome>& outcomes, size_t start, const ImageList& images) {
    nb::dict described;
    for (size_t i = 0; i < outcomes.size(); ++i) {
      auto& [error, shape, pixels] = outcomes[i];
      const nb::int_ index(start + i);
      if (!error.empty()) {
        described[index] = error;
      } else if (!shape.height) {
        described[index] = nb::bytes(images.files[start + i].data, images.files[start + i].size);
      } else if (pixels.header()) {
        const Shape axes{shape.height, shape.width, shape.channels};
        described[index] = wrap_buffer(std::move(pixels), dtype_of(shape.sample), axes);
      }
    }
    return described;
  }

  // NumPy has no bfloat16, so both 16-bit floats are given as their bits.
  static PyArray_Descr* dtype_of(Sample sample) {
    constexpr int kTypes[] = {NPY_BOOL,  NPY_UINT8,   NPY_UINT16,  NPY_INT16,  NPY_INT32,
                              NPY_INT64, NPY_FLOAT32, NPY_FLOAT64, NPY_UINT16, NPY_UINT16};
    return builtin_dtype(kTypes[static_cast<int>(sample)]);
  }

  std::vector<ImageStep> steps_;
};

void bind_step_types(nb::module_& module) {
  using Numbers = std::vector<double>;
  nb::enum_<Padding>(module, "Padding")
      .value("CONSTANT", Padding::kConstant)
      .value("EDGE", Padding::kEdge)
      .value("REFLECT", Padding::kReflect)
      .value("SYMMETRIC", Padding::kSymmetric);
  nb::enum_<Sample>(module, "FloatType")
      .value("FLOAT32", Sample::kFloat32)
      .value("FLOAT16", Sample::kFloat16)
      .value("BFLOAT16", Sample::kBfloat16);
  nb::class_<Resize>(module, "Resize")
      .def(nb::init<int, int, int, int, Filter, bool>())
      .def("size_for", &Resize::size_for);
  nb::class_<CenterCrop>(module, "CenterCrop").def(nb::init<int, int>());
  nb::class_<RandomCrop>(module, "RandomCrop")
      .def(nb::init<int, int, std::array<int, 4>, bool, Numbers, Padding>());
  nb::class_<RandomResizedCrop>(module, "RandomResizedCrop")
      .def(nb::init<int, int, Range, Range, Filter, bool>());
  nb::class_<RandomFlip>(module, "RandomFlip").def(nb::init<double, bool>());
  nb::class_<ColorJitter>(module, "ColorJitter")
      .def(nb::init<std::array<std::optional<Range>, 4>>());
  nb::class_<Normalization>(module, "Normalization")
      .def(nb::init<Numbers, Numbers, Sample, bool>());
}

}  // namespace

void bind_image_steps(nb::module_& module) {
  bind_step_types(module);
  nb::class_<ImageList>(module, "ImageList")
      .def_static("of_files", ImageList::of_files)
      .def_static("of_arrays", ImageList::of_arrays)
      .def_static("of_rows", ImageList::of_rows)
      .def("__len__", &ImageList::size)
      .def_prop_ro("nbytes", &ImageList::bytes)
      .def("common_jpeg_shape", &ImageList::common_jpeg_shape);
  nb::class_<ImageProgram>(module, "ImageProgram")
      .def(nb::init<std::vector<ImageStep>>())
      .def("run", &ImageProgram::run, nb::arg(), nb::arg(), nb::arg(), nb::arg(), nb::arg().none(),
           nb::arg(), nb::arg());
}

}  // namespace feedline::python

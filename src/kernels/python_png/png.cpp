// PNG files. Python inflates and deflates their rows, with zlib-ng.
#include "png/filters.h"
#include "png/pixels.h"
#include "python/support.h"

namespace feedline::python {
namespace {

// A byte of an image takes several times as long as one that is only copied.
bool is_worth_releasing(size_t bytes) { return bytes >= kBytesWorthReleasing / 4; }

nb::object new_bytes(size_t size) { return checked(PyBytes_FromStringAndSize(nullptr, size)); }

uint8_t* start_of(nb::handle bytes) { return const_cast<uint8_t*>(view_of_bytes(bytes).data); }

class Png {
 public:
  explicit Png(nb::bytes bytes) : bytes_(std::move(bytes)) {
    const View view = view_of_bytes(bytes_);
    const ReleaseGil released(view.size >= kBytesWorthReleasing);
    file = png::read_chunks(view);
  }

  nb::object deflated() const {
    size_t size = 0;
    for (const View piece : file.deflated) size += piece.size;
    nb::object joined = new_bytes(size);
    uint8_t* to = start_of(joined);
    const ReleaseGil released(size >= 8 * kBytesWorthReleasing);
    for (const View piece : file.deflated) to = std::copy(piece.data, piece.end(), to);
    return joined;
  }

  nb::object decode(const nb::bytes& inflated, int channels, bool is_deep) const {
    const View rows = view_of_bytes(inflated);
    if (rows.size < png::inflated_size(file) || channels < 1 || channels > 4) {
      throw nb::value_error("expected all the rows, and 1 to 4 channels");
    }
    const Shape shape{npy_intp(file.height), npy_intp(file.width), channels};
    nb::object pixels = new_array(builtin_dtype(is_deep ? NPY_UINT16 : NPY_UINT8), shape);
    const ReleaseGil released(is_worth_releasing(rows.size + file.height * file.width));
    if (is_deep) {
      png::decode_rows(file, rows.data, channels, data_of<uint16_t>(pixels));
    } else {
      png::decode_rows(file, rows.data, channels, data_of(pixels));
    }
    return pixels;
  }

  png::File file;

 private:
  nb::bytes bytes_;  // which `file` points into
};

nb::object filter_png_rows(nb::handle image) {
  PyArrayObject* array = as_array(image);
  if (!PyArray_Check(image.ptr()) || PyArray_NDIM(array) != 3 || !PyArray_ISCARRAY_RO(array) ||
      !PyArray_SIZE(array) ||
      (PyArray_TYPE(array) != NPY_UINT8 && PyArray_TYPE(array) != NPY_UINT16)) {
    throw nb::type_error("expected a contiguous image of uint8 or uint16");
  }
  const npy_intp* sizes = PyArray_DIMS(array);
  const png::ImageLayout layout{size_t(sizes[0]), size_t(sizes[1]), size_t(sizes[2]),
                                size_t(PyArray_ITEMSIZE(array))};
  const size_t size = layout.height * (1 + layout.row_bytes());
  nb::object filtered = new_bytes(size);
  const ReleaseGil released(is_worth_releasing(size));
  png::filter_image(data_of(image), layout, start_of(filtered));
  return filtered;
}

}  // namespace

void bind_png(nb::module_& module) {
  nb::class_<Png>(module, "Png")
      .def(nb::init<nb::bytes>())
      .def_prop_ro("width", [](const Png& png) { return png.file.width; })
      .def_prop_ro("height", [](const Png& png) { return png.file.height; })
      .def_prop_ro("depth", [](const Png& png) { return png.file.depth; })
      .def_prop_ro("samples", [](const Png& png) { return png.file.samples(); })
      .def_prop_ro("has_palette", [](const Png& png) { return png.file.type == png::kPalette; })
      .def_prop_ro("has_transparency",
                   [](const Png& png) { return png.file.transparency.size > 0; })
      .def_prop_ro("inflated_size", [](const Png& png) { return png::inflated_size(png.file); })
      .def("deflated", &Png::deflated)
      .def("decode", &Png::decode);
  module.def("filter_png_rows", filter_png_rows);
}

}  // namespace feedline::python

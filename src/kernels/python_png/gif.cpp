// GIF files.
#include "gif/gif.h"

#include "python/support.h"

namespace feedline::python {
namespace {

class Gif {
 public:
  explicit Gif(nb::bytes bytes) : file(gif::read_blocks(view_of_bytes(bytes))), bytes_(bytes) {}

  nb::object decode(size_t count, int channels) const {
    if (count > file.frames.size() || channels < 1 || channels > 4) {
      throw nb::value_error("expected frames that are there, and 1 to 4 channels");
    }
    const Shape shape{npy_intp(count), npy_intp(file.height), npy_intp(file.width), channels};
    nb::object pixels = new_array(builtin_dtype(NPY_UINT8), shape);
    // A pixel takes several times as long as a byte that is only copied.
    const ReleaseGil released(count * file.height * file.width >= kBytesWorthReleasing / 8);
    gif::draw_frames(file, count, channels, data_of(pixels));
    return pixels;
  }

  gif::File file;

 private:
  nb::bytes bytes_;  // which `file` points into
};

}  // namespace

void bind_gif(nb::module_& module) {
  nb::class_<Gif>(module, "Gif")
      .def(nb::init<nb::bytes>())
      .def_prop_ro("width", [](const Gif& gif) { return gif.file.width; })
      .def_prop_ro("height", [](const Gif& gif) { return gif.file.height; })
      .def_prop_ro("frames", [](const Gif& gif) { return gif.file.frames.size(); })
      .def("decode", &Gif::decode);
}

}  // namespace feedline::python

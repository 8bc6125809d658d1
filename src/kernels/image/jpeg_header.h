// What a JPEG's markers say, found without libjpeg.
#pragma once

#include "image/image.h"

namespace feedline {

inline bool is_jpeg(View file) {
  return file.size >= 3 && file.data[0] == 0xff && file.data[1] == 0xd8 && file.data[2] == 0xff;
}

struct JpegHeader {
  // Throws ImageError if the file is no JPEG, or ends before its pixels begin.
  explicit JpegHeader(View file);

  // The shape of the decoded image. With 0 channels it has the file's own, but CMYK becomes RGB.
  // Throws ImageError if the size is more than the file can hold by over `max_implied_bytes`.
  ImageShape checked_shape(int channels, size_t max_implied_bytes) const;
  // Whether the marker that ends an image is there. Other data may follow it.
  bool has_end() const;

  View file;
  int height = 0, width = 0, components = 0;
  bool is_sequential = false;  // and Huffman-coded, as nearly all files are
  size_t first_scan = 0;
};

[[noreturn]] void throw_cut_jpeg(View file);

}  // namespace feedline

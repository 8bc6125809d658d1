// JPEG through libjpeg-turbo. In a build without it, these functions throw std::logic_error.
#pragma once

#include <memory>
#include <string>

#include "image/huffman.h"
#include "image/jpeg_header.h"

namespace feedline {

// The version of libjpeg-turbo that the build found, as in 2001005; or 0.
int libjpeg_turbo_version();

struct JpegDecoding {
  int channels = 3;  // 1, 3 or 4
  int ratio = 1;     // 1, 2, 4 or 8, by which the size is divided, rounding up
  bool fancy_upsampling = true;
  bool fast_dct = false;
  bool recovers_cut = false;  // whether the part that a cut file lacks is filled in
  bool library_only = false;  // whether to do without huffman.h, which changes no result
};

// What one thread keeps from one decode to the next.
struct JpegMemory {
  Buffer pixels, scan;
  std::unique_ptr<HuffmanTable> tables[8];
};

// Decodes as little as it can to give the pixels that `box` has in the whole image, exactly.
// They lie in `memory`. The box must be inside the image, whose size must have been checked.
ImageView decode_jpeg(const JpegHeader& header, const JpegDecoding& options, Box box,
                      JpegMemory& memory);

struct JpegEncoding {
  int quality;
  bool progressive, optimizes, downsamples_chroma;
  int density_unit, x_density, y_density;
  std::string xmp;  // the whole of an APP1 segment's data, if it is not empty
};

// Encodes a gray or an RGB image of bytes.
std::string encode_jpeg(const ImageView& image, const JpegEncoding& options);

}  // namespace feedline

// The chunks of a PNG file: its header, its colours, and where its deflated rows lie.
#pragma once

#include <vector>

#include "base/bytes.h"

namespace feedline::png {

enum ColourType { kGray = 0, kRgb = 2, kPalette = 3, kGrayAlpha = 4, kRgba = 6 };

// The views point into the file's bytes.
struct File {
  size_t width = 0, height = 0;
  int depth = 0;  // bits in a sample
  ColourType type = kGray;
  bool is_interlaced = false;
  View palette;       // three bytes for each colour
  View transparency;  // an alpha for each of the first colours, or the one colour that is clear
  int gamma = 0;      // in 100000ths; 0 if the file states none
  int significant_bits = 0;
  std::vector<View> deflated;

  // How many are stored for each pixel.
  int samples() const { return type == kRgba ? 4 : type == kRgb ? 3 : type == kGrayAlpha ? 2 : 1; }
  bool has_alpha() const { return type == kGrayAlpha || type == kRgba; }
  bool is_gray() const { return type == kGray || type == kGrayAlpha; }
};

inline uint16_t load_big16(const uint8_t* from) { return from[0] << 8 | from[1]; }

// Throws std::invalid_argument if the file is cut or damaged. Like libpng, it passes over an
// optional chunk that is damaged or out of place.
File read_chunks(View bytes);

}  // namespace feedline::png

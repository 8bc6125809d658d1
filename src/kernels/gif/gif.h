// GIF files, with the frames that TensorFlow gives.
#pragma once

#include <vector>

#include "base/bytes.h"

namespace feedline::gif {

// The views point into the file's bytes.
struct Frame {
  size_t left, top, width, height;
  bool is_interlaced;
  int clear_index;  // the colour that is not drawn, or -1
  View palette;     // three bytes for each colour
  int index_bits;
  View blocks;  // the LZW codes, in blocks that each start with their length
};

struct File {
  // Those of the widest and the tallest frame. TensorFlow ignores the size in the header.
  size_t width = 0, height = 0;
  std::vector<Frame> frames;
};

// Throws std::invalid_argument if the file is cut or damaged.
File read_blocks(View bytes);

// Writes the first `count` frames, as count x height x width x `channels` bytes. Each is drawn over
// the one before, whatever disposal it asks for, and the first over clear black. One channel is
// gray, and a second or a fourth is alpha. Throws std::invalid_argument if a frame is damaged.
void draw_frames(const File& file, size_t count, int channels, uint8_t* pixels);

}  // namespace feedline::gif

#include <algorithm>
#include <array>
#include <stdexcept>
#include <string>

#include "gif/gif.h"

namespace feedline::gif {
namespace {

constexpr int kMostCodeBits = 12, kMostCodes = 1 << kMostCodeBits;

[[noreturn]] void fail(size_t frame, const std::string& why) {
  throw std::invalid_argument("its frame " + std::to_string(frame) + " " + why);
}

class CodeReader {
 public:
  explicit CodeReader(View blocks) : next_(blocks.data) {}

  // Returns -1 at the end.
  int read(int bits) {
    for (; held_ < bits; held_ += 8, --left_in_block_) {
      if (!left_in_block_ && !(left_in_block_ = *next_++)) return -1;
      window_ |= *next_++ << held_;
    }
    const int code = window_ & ((1 << bits) - 1);
    window_ >>= bits;
    held_ -= bits;
    return code;
  }

 private:
  const uint8_t* next_;
  uint32_t window_ = 0;
  int held_ = 0, left_in_block_ = 0;
};

// Undoes LZW. Each new code stands for the run before it and one more index, which lie together in
// the output.
void expand_codes(const Frame& frame, size_t number, std::vector<uint8_t>& indices) {
  struct Run {
    uint32_t start, size;  // a frame has under 2^32 pixels
  };
  Run runs[kMostCodes], last{};
  const size_t size = frame.width * frame.height;
  indices.resize(size);
  uint8_t* const out = indices.data();
  const int reset = 1 << frame.index_bits, end = reset + 1;
  int bits = frame.index_bits + 1, codes = end + 1;
  CodeReader reader(frame.blocks);
  for (uint32_t done = 0; done < size;) {
    const int code = reader.read(bits);
    if (code < 0 || code == end) fail(number, "is truncated: it has too few pixels");
    if (code == reset) {
      bits = frame.index_bits + 1;
      codes = end + 1;
      last = {};
      continue;
    }
    if (last.size && codes < kMostCodes) runs[codes++] = {last.start, last.size + 1};
    if (code >= codes) fail(number, "is damaged: it uses a code that it has not defined");
    last = {done, 1};
    if (code < reset) {
      out[done] = code;
    } else {
      // The newest run ends with the first index that it is about to write.
      const uint8_t* from = out + runs[code].start;
      last.size = std::min<size_t>(runs[code].size, size - done);
      std::memcpy(out + done, from, last.size - 1);
      out[done + last.size - 1] = from[last.size - 1];
    }
    done += last.size;
    if (codes >= 1 << bits && bits < kMostCodeBits) ++bits;
  }
}

// Where the row `y` of a frame lies among its stored rows.
size_t stored_row(const Frame& frame, size_t y) {
  if (!frame.is_interlaced) return y;
  if (y % 8 == 0) return y / 8;
  // The rows that earlier passes hold are the multiples of this pass's step.
  const size_t step = y % 2 ? 2 : y % 4 ? 4 : 8;
  return (frame.height + step - 1) / step + y / step;
}

template <int channels>
void draw(const File& file, size_t number, const uint8_t* indices, uint8_t* canvas) {
  const Frame& frame = file.frames[number];
  const int colours = frame.palette.size / 3, clear_index = frame.clear_index;
  std::array<uint8_t, 4> table[256];
  for (int index = 0; index < colours; ++index) {
    const uint8_t* rgb = frame.palette.data + 3 * index;
    // TensorFlow has no gray GIFs. These are Pillow's weights, as for the other such formats.
    const uint8_t gray = (19595 * rgb[0] + 38470 * rgb[1] + 7471 * rgb[2] + 32768) >> 16;
    table[index] = {rgb[0], rgb[1], rgb[2], 255};
    if (channels < 3) table[index] = {gray, 255};
  }
  if (frame.left >= file.width) return;
  const size_t width = std::min(frame.width, file.width - frame.left);
  for (size_t y = 0; y < frame.height && frame.top + y < file.height; ++y) {
    const uint8_t* row = indices + stored_row(frame, y) * frame.width;
    uint8_t* to = canvas + ((frame.top + y) * file.width + frame.left) * channels;
    for (size_t x = 0; x < width; ++x, to += channels) {
      if (row[x] == clear_index) continue;
      if (row[x] >= colours) {
        fail(number, "is damaged: it uses the colour " + std::to_string(row[x]) + " of " +
                         std::to_string(colours));
      }
      std::memcpy(to, table[row[x]].data(), channels);
    }
  }
}

}  // namespace

void draw_frames(const File& file, size_t count, int channels, uint8_t* pixels) {
  const size_t canvas_bytes = file.height * file.width * channels;
  std::vector<uint8_t> indices;
  for (size_t number = 0; number < count; ++number, pixels += canvas_bytes) {
    expand_codes(file.frames[number], number, indices);
    if (number) {
      std::memcpy(pixels, pixels - canvas_bytes, canvas_bytes);
    } else {
      std::memset(pixels, 0, canvas_bytes);
    }
    if (channels == 1) draw<1>(file, number, indices.data(), pixels);
    if (channels == 2) draw<2>(file, number, indices.data(), pixels);
    if (channels == 3) draw<3>(file, number, indices.data(), pixels);
    if (channels == 4) draw<4>(file, number, indices.data(), pixels);
  }
}

}  // namespace feedline::gif

#include <algorithm>
#include <optional>
#include <stdexcept>
#include <string>

#include "gif/gif.h"

namespace feedline::gif {
namespace {

enum Introducer { kPadding = 0, kExtension = 0x21, kFrame = 0x2c, kTrailer = 0x3b };
constexpr int kGraphicControl = 0xf9;

class Reader {
 public:
  explicit Reader(View bytes) : bytes_(bytes) {}

  View take(size_t size) {
    if (size > bytes_.size - offset_) {
      throw std::invalid_argument("it is truncated: its " + std::to_string(bytes_.size) +
                                  " bytes end before its trailer");
    }
    offset_ += size;
    return {bytes_.data + offset_ - size, size};
  }
  uint8_t byte() { return *take(1).data; }
  size_t number() { return load<uint16_t>(take(2).data); }
  View palette(int flags) { return flags & 0x80 ? take(6 << (flags & 7)) : View{}; }

  // A run of blocks with their lengths, up to and with the empty one that ends it.
  View blocks() {
    const size_t start = offset_;
    while (take(byte()).size) continue;
    return {bytes_.data + start, offset_ - start};
  }

  [[noreturn]] void refuse(const std::string& why) const {
    throw std::invalid_argument("it is damaged before byte " + std::to_string(offset_) + ": " +
                                why);
  }

 private:
  View bytes_;
  size_t offset_ = 0;
};

Frame read_frame(Reader& reader, View shared_palette, int clear_index) {
  Frame frame;
  frame.left = reader.number();
  frame.top = reader.number();
  frame.width = reader.number();
  frame.height = reader.number();
  if (!frame.width || !frame.height) reader.refuse("a frame has no pixels");
  const int flags = reader.byte();
  frame.is_interlaced = flags & 0x40;
  frame.clear_index = clear_index;
  frame.palette = reader.palette(flags);
  if (!frame.palette.size) frame.palette = shared_palette;
  if (!frame.palette.size) reader.refuse("a frame has no palette");
  frame.index_bits = reader.byte();
  if (frame.index_bits < 1 || frame.index_bits > 8) {
    reader.refuse("a frame has colours of " + std::to_string(frame.index_bits) + " bits");
  }
  frame.blocks = reader.blocks();
  return frame;
}

}  // namespace

File read_blocks(View bytes) {
  Reader reader(bytes);
  const View palette = reader.palette(reader.take(13).data[10]);
  File file;
  std::optional<int> clear_index;  // set by the first control block since the last frame
  for (int introducer; (introducer = reader.byte()) != kTrailer;) {
    if (introducer == kExtension) {
      const int label = reader.byte();
      const uint8_t* block = reader.blocks().data;
      if (label == kGraphicControl && !clear_index) {
        clear_index = block[0] == 4 && block[1] & 1 ? block[4] : -1;
      }
    } else if (introducer == kFrame) {
      file.frames.push_back(read_frame(reader, palette, clear_index.value_or(-1)));
      file.width = std::max(file.width, file.frames.back().width);
      file.height = std::max(file.height, file.frames.back().height);
      clear_index.reset();
    } else if (introducer != kPadding) {
      reader.refuse("no block starts with the byte " + std::to_string(introducer));
    }
  }
  if (file.frames.empty()) reader.refuse("it has no frame");
  return file;
}

}  // namespace feedline::gif

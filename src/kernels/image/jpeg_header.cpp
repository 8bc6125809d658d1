#include "image/jpeg_header.h"

namespace feedline {
namespace {

constexpr uint8_t kStartOfScan = 0xda, kEndOfImage = 0xd9;
// The allowance for each stored byte that all image formats get, which no sound file exceeds.
constexpr double kValuesInAByte = 8256;

bool starts_frame(uint8_t marker) {
  return (marker & 0xf0) == 0xc0 && marker != 0xc4 && marker != 0xc8 && marker != 0xcc;
}

bool has_length(uint8_t marker) { return marker > 1 && (marker < 0xd0 || marker > kEndOfImage); }

}  // namespace

void throw_cut_jpeg(View file) {
  throw ImageError("the JPEG is cut short or damaged: its " + std::to_string(file.size) +
                   " bytes end before its pixels do");
}

JpegHeader::JpegHeader(View file) : file(file) {
  if (!is_jpeg(file)) throw ImageError("the bytes do not start as a JPEG does");
  const auto number_at = [&](size_t at) { return file.data[at] << 8 | file.data[at + 1]; };
  for (size_t at = 2; !first_scan;) {
    if (at + 4 > file.size) throw_cut_jpeg(file);
    const uint8_t marker = file.data[at + 1];
    if (file.data[at] != 0xff || marker == 0xff || !has_length(marker)) {
      ++at;  // decoders pass over padding and stray bytes between the segments
      continue;
    }
    const size_t next = at + 2 + std::max(number_at(at + 2), 2);
    if (next > file.size) throw_cut_jpeg(file);
    if (starts_frame(marker) && !components && next >= at + 10) {
      height = number_at(at + 5);
      width = number_at(at + 7);
      components = file.data[at + 9];
      is_sequential = marker <= 0xc1;
    }
    if (marker == kStartOfScan) first_scan = next;
    at = next;
  }
  if (!height || !width || !components) throw ImageError("the JPEG's header gives it no size");
}

ImageShape JpegHeader::checked_shape(int channels, size_t max_implied_bytes) const {
  const double implied = 1.0 * height * width * components - kValuesInAByte * file.size;
  if (implied > max_implied_bytes) {
    throw ImageError("the JPEG's " + std::to_string(file.size) + " bytes claim " +
                     std::to_string(width) + " x " + std::to_string(height) +
                     " pixels, which implies " + std::to_string(static_cast<int64_t>(implied)) +
                     " bytes, over the limit of " + std::to_string(max_implied_bytes) +
                     ". If that size is right, raise max_implied_bytes");
  }
  check_image_size(height, width, std::max(components, channels));
  return {height, width, channels ? channels : components == 1 ? 1 : 3, Sample::kUint8};
}

bool JpegHeader::has_end() const {
  return file.text().substr(first_scan).rfind("\xff\xd9") != std::string_view::npos;
}

}  // namespace feedline

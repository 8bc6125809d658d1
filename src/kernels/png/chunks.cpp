#include "png/chunks.h"

#include <algorithm>
#include <array>
#include <stdexcept>
#include <string>

#include "png/gray.h"

namespace feedline::png {
namespace {

constexpr std::string_view kSignature = "\x89PNG\r\n\x1a\n";
// The length, the name and the checksum around a chunk's data.
constexpr size_t kFrameBytes = 12;
#ifdef FUZZING_BUILD_MODE_UNSAFE_FOR_PRODUCTION
constexpr bool kChecksSums = false;  // no mutation would get past them
#else
constexpr bool kChecksSums = true;
#endif

[[noreturn]] void fail(const std::string& why) { throw std::invalid_argument(why); }

uint32_t load_big32(const uint8_t* from) { return __builtin_bswap32(load<uint32_t>(from)); }

// Table n gives the effect of a byte that n more bytes follow.
constexpr auto kCrcTables = [] {
  std::array<std::array<uint32_t, 256>, 16> tables{};
  for (uint32_t byte = 0; byte < 256; ++byte) {
    uint32_t crc = byte;
    for (auto& table : tables) {
      for (int bit = 0; bit < 8; ++bit) crc = (crc >> 1) ^ (crc & 1 ? 0xedb88320 : 0);
      table[byte] = crc;
    }
  }
  return tables;
}();

// zlib-ng's would give up the GIL for each chunk, and files have one for each 8 KiB.
uint32_t crc32(const uint8_t* data, size_t size) {
  uint32_t crc = ~0u;
  for (; size >= 16; size -= 16, data += 16) {
    const uint32_t first = crc ^ load<uint32_t>(data);
    crc = 0;
    for (int at = 4; at < 16; ++at) crc ^= kCrcTables[15 - at][data[at]];
    for (int at = 0; at < 4; ++at) crc ^= kCrcTables[15 - at][first >> 8 * at & 255];
  }
  while (size--) crc = (crc >> 8) ^ kCrcTables[0][(crc ^ *data++) & 255];
  return ~crc;
}

struct Chunk {
  size_t offset;
  std::string_view name;
  View data;

  bool is_optional() const { return name[0] & 32; }
  bool is_intact() const {
    return crc32(data.data - 4, data.size + 4) == load_big32(data.end()) || !kChecksSums;
  }
  [[noreturn]] void refuse(const std::string& why) const {
    fail("its " + std::string(name) + " chunk at byte " + std::to_string(offset) + " " + why);
  }
};

Chunk chunk_at(View bytes, size_t offset) {
  const uint8_t* start = bytes.data + offset;
  const size_t left = bytes.size - offset;
  if (left < kFrameBytes || load_big32(start) > left - kFrameBytes) {
    fail("it is truncated: its " + std::to_string(bytes.size) +
         " bytes end before the chunk at byte " + std::to_string(offset) + " does");
  }
  const std::string_view name = View{start + 4, 4}.text();
  if (!std::all_of(name.begin(), name.end(),
                   [](char letter) { return (letter | 32) >= 'a' && (letter | 32) <= 'z'; })) {
    fail("it is damaged: no chunk starts at byte " + std::to_string(offset));
  }
  return {offset, name, {start + 8, load_big32(start)}};
}

bool is_known_kind(int type, int depth) {
  const bool is_packed = depth == 1 || depth == 2 || depth == 4;
  if (type == kGray) return is_packed || depth == 8 || depth == 16;
  if (type == kPalette) return is_packed || depth == 8;
  return (type == kRgb || type == kGrayAlpha || type == kRgba) && (depth == 8 || depth == 16);
}

void read_header(const Chunk& chunk, File& file) {
  if (chunk.data.size != 13 || file.width) chunk.refuse("is malformed");
  const uint8_t* data = chunk.data.data;
  file.width = load_big32(data);
  file.height = load_big32(data + 4);
  // The upper bound keeps all sizes far from overflowing.
  if (const uint64_t pixels = uint64_t{file.width} * file.height; !pixels || pixels >> 56) {
    chunk.refuse("claims " + std::to_string(file.width) + " x " + std::to_string(file.height) +
                 " pixels");
  }
  if (!is_known_kind(data[9], data[8])) {
    chunk.refuse("has " + std::to_string(data[8]) + " bits with the colour type " +
                 std::to_string(data[9]) + ", which no PNG has");
  }
  if (data[10] || data[11] || data[12] > 1) chunk.refuse("names an unknown method");
  file.depth = data[8];
  file.type = static_cast<ColourType>(data[9]);
  file.is_interlaced = data[12];
}

void read_palette(const Chunk& chunk, File& file) {
  const size_t size = chunk.data.size;
  if (size && size % 3 == 0 && size <= 3 * 256 && !file.palette.size) {
    file.palette = {chunk.data.data, std::min(size, size_t{3} << file.depth)};
  } else if (file.type == kPalette) {
    chunk.refuse("is malformed");
  }
}

void read_transparency(View data, File& file) {
  const bool fits = file.type == kPalette ? data.size <= file.palette.size / 3
                                          : data.size == size_t{2} * file.samples();
  if (fits && !file.has_alpha() && !file.transparency.size) file.transparency = data;
}

void read_significant_bits(View data, File& file) {
  const auto fits = [&](int bits) { return bits >= 1 && bits <= file.depth; };
  if (data.size >= 3 && data.size == static_cast<size_t>(file.samples()) &&
      std::all_of(data.data, data.end(), fits) && !file.significant_bits) {
    file.significant_bits = *std::max_element(data.data, data.data + 3);
  }
}

// Settles the gamma among the chunks that speak of it, as libpng 1.6.43 does.
class GammaChunks {
 public:
  void read(const Chunk& chunk) {
    const View data = chunk.data;
    if (is_settled_) return;
    if (chunk.name == "gAMA" && data.size == 4) {
      read_stated(load_big32(data.data));
    } else if (chunk.name == "sRGB" && data.size == 1) {
      is_settled_ = is_srgb_ || data.data[0] > 3;
      if (!is_settled_) use_srgb();
    } else if (chunk.name == "iCCP" && data.size >= 4) {
      is_settled_ = is_srgb_;
      if (!is_settled_ && is_srgb_profile(load_big32(data.end() - 4))) use_srgb();
    }
  }
  int gamma() const { return gamma_; }

 private:
  static constexpr int kSrgbGamma = 45455;

  // A deflated profile ends with its Adler-32. These are the ICC's five and HP's two for sRGB.
  static bool is_srgb_profile(uint32_t adler) {
    constexpr uint32_t known[] = {0x0a3fd9f6, 0x4909e5e1, 0xfd2144a1, 0x209c35d2,
                                  0xa054d762, 0xf784f3fb, 0x0398f3fc};
    return std::count(std::begin(known), std::end(known), adler);
  }

  void use_srgb() {
    gamma_ = kSrgbGamma;
    is_srgb_ = true;
  }

  void read_stated(uint32_t stated) {
    is_settled_ = was_stated_ || stated < 16 || stated > 625'000'000;
    if (is_settled_ || (is_srgb_ && !is_nearly_linear(divide_gammas(gamma_, stated)))) return;
    gamma_ = stated;
    was_stated_ = true;
  }

  int gamma_ = 0;
  bool is_srgb_ = false, was_stated_ = false;
  bool is_settled_ = false;  // after a chunk that is wrong or repeated, no later one counts
};

}  // namespace

File read_chunks(View bytes) {
  if (bytes.text().substr(0, kSignature.size()) != kSignature) {
    fail("its signature is truncated or damaged");
  }
  File file;
  GammaChunks gamma;
  for (size_t offset = kSignature.size();;) {
    const Chunk chunk = chunk_at(bytes, offset);
    offset += kFrameBytes + chunk.data.size;
    const bool is_before_rows = file.deflated.empty();
    if (chunk.is_optional()) {
      if (!file.width || !is_before_rows || !chunk.is_intact()) continue;
      if (chunk.name == "tRNS") read_transparency(chunk.data, file);
      if (file.palette.size) continue;
      if (chunk.name == "sBIT") read_significant_bits(chunk.data, file);
      gamma.read(chunk);
    } else if (!chunk.is_intact()) {
      chunk.refuse("is damaged: its checksum is wrong");
    } else if (chunk.name == "IHDR") {
      read_header(chunk, file);
    } else if (!file.width) {
      chunk.refuse("comes before the header");
    } else if (chunk.name == "PLTE") {
      if (is_before_rows) read_palette(chunk, file);
    } else if (chunk.name == "IDAT") {
      if (file.type == kPalette && !file.palette.size) chunk.refuse("comes before any palette");
      file.deflated.push_back(chunk.data);
    } else if (chunk.name == "IEND") {
      if (is_before_rows) chunk.refuse("comes before any pixels");
      file.gamma = gamma.gamma();
      return file;
    } else {
      chunk.refuse("is of an unknown kind that cannot be passed over");
    }
  }
}

}  // namespace feedline::png

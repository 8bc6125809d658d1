// No PNG makes the decoder leave its buffers, all channel counts agree on the colours, and rows
// that were filtered come back.
#include <fuzzer/FuzzedDataProvider.h>

#include <stdexcept>

#include "check.h"
#include "png/filters.h"
#include "png/pixels.h"

using namespace feedline;

namespace {

// The checksums are not checked in this build.
std::string chunk(const char* name, const std::string& data) {
  const std::string length{0, 0, char(data.size() >> 8), char(data.size())};
  return length + name + data + "sum!";
}

// Most mutations of plain bytes would end at the first chunk.
std::string make_file(FuzzedDataProvider& input) {
  const auto number = [&](char most) { return input.ConsumeIntegralInRange<char>(0, most); };
  const std::string header{0,          0,          0,         number(40), 0, 0,        0,
                           number(40), number(16), number(6), 0,          0, number(1)};
  std::string file = "\x89PNG\r\n\x1a\n" + chunk("IHDR", header);
  while (input.ConsumeBool()) {
    const char* names[] = {"PLTE", "tRNS", "gAMA", "sRGB", "iCCP", "sBIT", "IDAT", "IHDR"};
    const char* name = input.PickValueInArray(names);
    file += chunk(name, input.ConsumeRandomLengthString(800));
  }
  file += input.ConsumeRandomLengthString(100);
  return file + chunk("IDAT", input.ConsumeRemainingBytesAsString()) + chunk("IEND", "");
}

template <typename Sample>
std::vector<Sample> decode(const png::File& file, const std::vector<uint8_t>& rows, int channels) {
  std::vector<Sample> pixels(file.height * file.width * channels);
  png::decode_rows(file, rows.data(), channels, pixels.data());
  return pixels;
}

void check_pixels(png::File file) {
  // The last chunk of rows stands for the inflated ones.
  std::vector<uint8_t> rows(file.deflated.back().data, file.deflated.back().end());
  rows.resize(png::inflated_size(file));
  rows.shrink_to_fit();
  const auto gray = decode<uint8_t>(file, rows, 1), rgb = decode<uint8_t>(file, rows, 3);
  const auto gray_alpha = decode<uint8_t>(file, rows, 2);
  const auto rgba = decode<uint16_t>(file, rows, 4);
  decode<uint16_t>(file, rows, 1);
  for (size_t at = 0; at < gray.size(); ++at) {
    CHECK(gray[at] == gray_alpha[2 * at]);
    for (int lane = 0; lane < 3; ++lane) CHECK(rgb[3 * at + lane] == rgba[4 * at + lane] >> 8);
  }

  file.type = png::kRgba;
  file.depth = 16;
  file.is_interlaced = false;
  rows.resize(png::inflated_size(file));
  png::filter_image(reinterpret_cast<const uint8_t*>(rgba.data()), {file.height, file.width, 4, 2},
                    rows.data());
  CHECK(decode<uint16_t>(file, rows, 4) == rgba);
}

}  // namespace

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  FuzzedDataProvider input(data, size);
  const std::string text = make_file(input);
  const std::vector<uint8_t> bytes(text.begin(), text.end());
  try {
    check_pixels(png::read_chunks({bytes.data(), bytes.size()}));
  } catch (const std::invalid_argument&) {
  }
  return 0;
}

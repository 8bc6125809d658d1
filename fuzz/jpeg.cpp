// No JPEG and no steps make the kernels leave their buffers. Our Huffman decoder agrees with the
// library's, fused steps with unfused ones, and SIMD with the portable loops.
#include <fuzzer/FuzzedDataProvider.h>

#include "base/random.h"
#include "check.h"
#include "image/steps.h"

using namespace feedline;

namespace {

using Bytes = std::vector<uint8_t>;

// A sound file with some bytes replaced, since few mutations of plain bytes would get far.
Bytes make_file(FuzzedDataProvider& input, bool& is_sound) {
  const auto number = [&](int low, int high) { return input.ConsumeIntegralInRange(low, high); };
  const ImageShape shape{number(1, 48), number(1, 48), input.ConsumeBool() ? 3 : 1};
  Bytes pixels(shape.bytes());
  const int seed = number(0, 255), contrast = number(1, 256);
  for (size_t i = 0; i < pixels.size(); ++i) pixels[i] = random_below(seed, i, contrast);
  const JpegEncoding options{
      number(0, 100), !number(0, 7), input.ConsumeBool(), input.ConsumeBool(), 1, 1, 1, ""};
  std::string file = encode_jpeg({shape, pixels.data()}, options);
  is_sound = true;
  for (int edits = number(0, 3); edits; --edits, is_sound = false) {
    const size_t at = number(0, file.size()), removed = number(0, 4);
    file.replace(at, removed, input.ConsumeRandomLengthString(600));
  }
  return {file.begin(), file.end()};
}

ImageStep make_step(FuzzedDataProvider& input) {
  const auto number = [&](int low, int high) { return input.ConsumeIntegralInRange(low, high); };
  const int height = number(1, 70), width = number(1, 70);
  const Filter filter = Filter(number(0, int(Filter::kMitchell)));
  const bool flag = input.ConsumeBool();
  switch (number(0, 6)) {
    case 0:
      return Resize{flag ? height : 0, width, height, 90, filter, input.ConsumeBool()};
    case 1:
      return CenterCrop{height, width};
    case 2:
      return RandomCrop{height, width, {1, 9, 0, 3}, flag, {7}, Padding(number(0, 3))};
    case 3:
      return RandomResizedCrop{height, width, {0.01, 1}, {0.3, 3}, filter, flag};
    case 4:
      return RandomFlip{0.5, flag};
    case 5:
      return ColorJitter{{Range{0, 2}, Range{0, 2}, Range{0, 2}, Range{-0.5, 0.5}}};
    default:
      return Normalization{{0.5}, {0.2}, Sample::kFloat32, false};
  }
}

// The bytes that `make` gives, or nothing if it refuses the image.
template <typename Make>
std::optional<Bytes> outcome_of(Make&& make) {
  try {
    return make();
  } catch (const ImageError&) {
    return std::nullopt;
  }
}

void check_huffman(const JpegHeader& header, int channels, FuzzedDataProvider& input) {
  const int top = input.ConsumeIntegralInRange(0, header.height - 1);
  const int left = input.ConsumeIntegralInRange(0, header.width - 1);
  const Box box{top, left, input.ConsumeIntegralInRange(1, header.height - top),
                input.ConsumeIntegralInRange(1, header.width - left)};
  JpegMemory memory;
  const auto decode = [&](bool library_only) {
    return outcome_of([&] {
      const ImageView image =
          decode_jpeg(header, {channels, 1, true, false, false, library_only}, box, memory);
      Bytes pixels;
      for (int y = 0; y < image.height; ++y) {
        pixels.insert(pixels.end(), image.row(y), image.row(y) + image.row_bytes());
      }
      return pixels;
    });
  };
  CHECK(decode(false) == decode(true));
}

void check_steps(const JpegHeader& header, ImageShape shape, bool is_sound,
                 FuzzedDataProvider& input) {
  std::vector<ImageStep> steps;
  while (steps.size() < 4 && input.ConsumeBool()) steps.push_back(make_step(input));
  if (input.ConsumeBool()) {
    const Sample type = input.PickValueInArray({Sample::kFloat32, Sample::kFloat16});
    steps.push_back(Normalization{{0.5}, {0.2}, type, input.ConsumeBool()});
  }
  const uint64_t key = input.ConsumeIntegral<uint16_t>();
  const auto apply = [&](bool is_fused, Isa isa) {
    use_isa(isa);
    return outcome_of([&] {
      Workspace workspace;
      PendingImage image(header, shape, workspace);
      Bytes pixels;
      apply_steps(steps, image, key, is_fused, workspace, [&](ImageShape result) {
        pixels.resize(result.bytes());
        return Destination{pixels.data(), true};
      });
      return pixels;
    });
  };
  const auto unfused = apply(false, Isa::kPortable);
  for (const Isa isa : supported_isas()) {
    // Damage below the crop fails only a whole decode.
    const auto fused = apply(true, isa);
    CHECK(fused == unfused || (!is_sound && !unfused));
  }
}

}  // namespace

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  FuzzedDataProvider input(data, size);
  bool is_sound;
  const Bytes file = make_file(input, is_sound);
  try {
    const JpegHeader header({file.data(), file.size()});
    const ImageShape shape = header.checked_shape(input.PickValueInArray({0, 1, 3, 4}), 0);
    if (shape.bytes() > 1 << 18) return 0;
    check_huffman(header, shape.channels, input);
    check_steps(header, shape, is_sound, input);
  } catch (const ImageError&) {
    CHECK(!is_sound);
  }
  return 0;
}

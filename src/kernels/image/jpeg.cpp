#include "image/jpeg.h"

#ifdef FEEDLINE_LIBJPEG_TURBO

#include <csetjmp>
#include <cstdio>
// libjpeg's headers need <cstdio> first.
#include <jpeglib.h>
// Its message codes depend on the settings in jpeglib.h.
#include <jerror.h>

namespace feedline {
namespace {

// Each scan of a progressive file costs a pass over the image, and a few bytes make one.
constexpr int kMostScans = 500;
// Smooth upsampling reads a pixel's neighbours, and libjpeg takes a crop's edge for the image's.
constexpr int kCropMargin = 2;
// libjpeg turns smooth upsampling off in a very narrow crop.
constexpr int kNarrowestCrop = 16;
constexpr int kRowsAtOnce = 16;

// libjpeg reports an error by a callback that must not return, so this jumps out of it.
struct Errors : jpeg_error_mgr {
  Errors() {
    jpeg_std_error(this);
    error_exit = [](j_common_ptr codec) { std::longjmp(of(codec).exit, 1); };
    emit_message = [](j_common_ptr codec, int) {
      const int code = codec->err->msg_code;
      if (of(codec).refuses_cut && is_cut(code)) codec->err->error_exit(codec);
    };
  }

  static Errors& of(j_common_ptr codec) { return *static_cast<Errors*>(codec->err); }
  static bool is_cut(int code) { return code == JWRN_HIT_MARKER || code == JWRN_JPEG_EOF; }

  // Whether `work` succeeded. A jump skips destructors, so `work` must have no object with one.
  template <typename Work>
  __attribute__((noinline)) bool attempt(Work&& work) {
    if (setjmp(exit)) return false;
    work();
    return true;
  }

  [[noreturn]] void raise(void* codec, const char* what) {
    if (msg_code == JERR_OUT_OF_MEMORY) throw std::bad_alloc();
    char text[JMSG_LENGTH_MAX];
    format_message(static_cast<j_common_ptr>(codec), text);
    throw ImageError(std::string(what) + text);
  }

  std::jmp_buf exit;
  bool refuses_cut = false;
};

struct Decompressor : jpeg_decompress_struct {
  Decompressor() : jpeg_decompress_struct() { err = &errors; }
  ~Decompressor() { jpeg_destroy_decompress(this); }

  Errors errors;
};

void limit_scans(j_common_ptr codec) {
  if (reinterpret_cast<j_decompress_ptr>(codec)->input_scan_number > kMostScans) {
    codec->err->error_exit(codec);
  }
}

// Replaces a row of inks by colours. Adobe's programs store each ink as 255 minus its amount.
void convert_inks(uint8_t* row, size_t pixels, bool is_adobe, int channels) {
  uint8_t* to = row;
  for (const uint8_t* inks = row; inks < row + 4 * pixels; inks += 4, to += channels) {
    const auto light = [&](int ink) { return is_adobe ? inks[ink] : 255 - inks[ink]; };
    const auto colour = [&](int ink) { return static_cast<uint8_t>(light(ink) * light(3) / 255); };
    uint8_t pixel[] = {colour(0), colour(1), colour(2), 255};
    if (channels == 1) pixel[0] = (299 * pixel[0] + 587 * pixel[1] + 114 * pixel[2] + 500) / 1000;
    std::copy_n(pixel, channels, to);
  }
}

// Starts to decode. It returns the first column that will come, at or before the box's.
int start(Decompressor& codec, const JpegDecoding& options, Box box) {
  const bool has_inks = codec.num_components == 4;
  codec.out_color_space = has_inks                ? JCS_CMYK
                          : options.channels == 1 ? JCS_GRAYSCALE
                          : options.channels == 3 ? JCS_RGB
                                                  : JCS_EXT_RGBA;
  codec.scale_denom = options.ratio;
  codec.do_fancy_upsampling = options.fancy_upsampling;
  codec.dct_method = options.fast_dct ? JDCT_IFAST : JDCT_ISLOW;
  jpeg_start_decompress(&codec);
  // The other modes are rare, and some give other pixels in a crop than in the whole image.
  if (!options.fancy_upsampling || options.ratio > 1 || codec.progressive_mode) return 0;
  const int whole = codec.output_width;
  const int margin = box.width < kNarrowestCrop ? kNarrowestCrop : kCropMargin;
  JDIMENSION left = std::max(box.left - margin, 0);
  JDIMENSION width = std::min(box.left + box.width + margin, whole) - left;
  jpeg_crop_scanline(&codec, &left, &width);
  if (box.top) jpeg_skip_scanlines(&codec, box.top);
  return left;
}

struct Compressor : jpeg_compress_struct {
  Compressor() : jpeg_compress_struct() { err = &errors; }
  ~Compressor() { jpeg_destroy_compress(this); }

  Errors errors;
};

// Collects an encoder's output in a string, which doubles when it is full.
struct Destination : jpeg_destination_mgr {
  Destination() {
    init_destination = [](j_compress_ptr codec) { codec->dest->empty_output_buffer(codec); };
    empty_output_buffer = [](j_compress_ptr codec) -> boolean {
      auto& self = *static_cast<Destination*>(codec->dest);
      const size_t used = self.bytes.size();
      self.bytes.resize(2 * used + (16 << 10));
      self.next_output_byte = reinterpret_cast<JOCTET*>(&self.bytes[used]);
      self.free_in_buffer = self.bytes.size() - used;
      return TRUE;
    };
    term_destination = [](j_compress_ptr codec) {
      auto& self = *static_cast<Destination*>(codec->dest);
      self.bytes.resize(self.bytes.size() - self.free_in_buffer);
    };
  }

  std::string bytes;
};

}  // namespace

int libjpeg_turbo_version() { return LIBJPEG_TURBO_VERSION_NUMBER; }

ImageView decode_jpeg(const JpegHeader& header, const JpegDecoding& options, Box box,
                      Buffer& memory) {
  // Decoding stops below the box, so it would not always come to the place of a cut.
  if (!options.recovers_cut && !header.has_end()) throw_cut_jpeg(header.file);
  Decompressor codec;
  codec.errors.refuses_cut = !options.recovers_cut;
  jpeg_progress_mgr progress{};
  progress.progress_monitor = limit_scans;
  const auto attempt = [&](auto&& work) {
    if (codec.errors.attempt(work)) return;
    if (codec.input_scan_number > kMostScans) {
      throw ImageError("the JPEG has over " + std::to_string(kMostScans) + " scans");
    }
    if (Errors::is_cut(codec.errors.msg_code)) throw_cut_jpeg(header.file);
    codec.errors.raise(&codec, "the JPEG cannot be decoded: ");
  };
  attempt([&] {
    jpeg_create_decompress(&codec);
    codec.progress = &progress;
    jpeg_mem_src(&codec, header.file.data, header.file.size);
    jpeg_read_header(&codec, TRUE);
  });
  if (int(codec.image_height) != header.height || int(codec.image_width) != header.width ||
      codec.num_components != header.components) {
    throw ImageError("the JPEG's header gives it two sizes");
  }
  int left = 0;
  attempt([&] { left = start(codec, options, box); });

  // libjpeg-turbo writes aligned rows past the CPU's caches, but these are read again at once.
  constexpr size_t kAlignment = 32, kOffset = 8;
  const size_t row_bytes = size_t{codec.output_width} * codec.output_components;
  const size_t stride = (row_bytes + kAlignment - 1) / kAlignment * kAlignment;
  memory.reserve(stride * box.height + kOffset);
  uint8_t* const pixels = memory.data() + kOffset;
  attempt([&] {
    for (int y; (y = int(codec.output_scanline) - box.top) < box.height;) {
      JSAMPROW rows[kRowsAtOnce];
      const int count = y < 0 ? 1 : std::min(kRowsAtOnce, box.height - y);
      for (int i = 0; i < count; ++i) rows[i] = pixels + std::max(y + i, 0) * stride;
      jpeg_read_scanlines(&codec, rows, count);
    }
  });
  for (int y = 0; y < box.height && codec.num_components == 4; ++y) {
    convert_inks(pixels + y * stride, codec.output_width, codec.saw_Adobe_marker, options.channels);
  }
  ImageView decoded({box.height, int(codec.output_width), options.channels}, pixels);
  decoded.stride = stride;
  return decoded.cropped({0, box.left - left, box.height, box.width});
}

std::string encode_jpeg(const ImageView& image, const JpegEncoding& options) {
  Destination destination;
  Compressor codec;
  const bool succeeded = codec.errors.attempt([&] {
    jpeg_create_compress(&codec);
    codec.dest = &destination;
    codec.image_height = image.height;
    codec.image_width = image.width;
    codec.input_components = image.channels;
    codec.in_color_space = image.channels == 1 ? JCS_GRAYSCALE : JCS_RGB;
    jpeg_set_defaults(&codec);
    jpeg_set_quality(&codec, options.quality, TRUE);
    codec.optimize_coding = options.optimizes;
    codec.density_unit = options.density_unit;
    codec.X_density = options.x_density;
    codec.Y_density = options.y_density;
    if (options.progressive) jpeg_simple_progression(&codec);
    if (!options.downsamples_chroma) {
      codec.comp_info[0].h_samp_factor = codec.comp_info[0].v_samp_factor = 1;
    }
    jpeg_start_compress(&codec, TRUE);
    if (const std::string& xmp = options.xmp; !xmp.empty()) {
      jpeg_write_marker(&codec, JPEG_APP0 + 1, reinterpret_cast<const JOCTET*>(xmp.data()),
                        xmp.size());
    }
    for (int y = 0; y < image.height; ++y) {
      JSAMPROW row = const_cast<uint8_t*>(image.row(y));
      jpeg_write_scanlines(&codec, &row, 1);
    }
    jpeg_finish_compress(&codec);
  });
  if (!succeeded) codec.errors.raise(&codec, "the image cannot be encoded: ");
  return std::move(destination.bytes);
}

}  // namespace feedline

#else

namespace feedline {

int libjpeg_turbo_version() { return 0; }

ImageView decode_jpeg(const JpegHeader&, const JpegDecoding&, Box, Buffer&) {
  throw std::logic_error("this build has no libjpeg-turbo");
}

std::string encode_jpeg(const ImageView&, const JpegEncoding&) {
  throw std::logic_error("this build has no libjpeg-turbo");
}

}  // namespace feedline

#endif

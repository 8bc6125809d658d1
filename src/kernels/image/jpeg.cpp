#include "image/jpeg.h"

#ifdef FEEDLINE_LIBJPEG_TURBO

#include <csetjmp>
#include <cstdio>
#include <optional>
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
  // Set while our Huffman decoder stands in for the library's.
  std::optional<HuffmanScan> scan;
  JDIMENSION column = 0, first_column = 0, last_column = ~0u;  // in MCUs
};

// The start of libjpeg's private `jpeg_entropy_decoder`, which has been the same in all versions.
struct EntropyDecoder {
  void (*start_pass)(j_decompress_ptr);
  boolean (*decode_mcu)(j_decompress_ptr, JBLOCKROW*);
};

// libjpeg passes no blocks in the rows that it skips, and ignores those beside the crop.
boolean read_mcu(j_decompress_ptr base, JBLOCKROW* blocks) {
  auto& codec = *static_cast<Decompressor*>(base);
  const bool is_wanted = codec.column >= codec.first_column && codec.column <= codec.last_column;
  if (++codec.column == codec.MCUs_per_row) codec.column = 0;
  if (!codec.scan->read(is_wanted ? blocks : nullptr)) std::longjmp(codec.errors.exit, 1);
  return TRUE;
}

// Has libjpeg call our Huffman decoder, for the scan that it is about to read.
void replace_huffman_decoder(Decompressor& codec, bool skips, JpegMemory& memory) {
  const auto table = [&](int number, bool is_dc) {
    const JHUFF_TBL& given = *(is_dc ? codec.dc_huff_tbl_ptrs : codec.ac_huff_tbl_ptrs)[number];
    HuffmanSpec spec;
    std::copy_n(given.bits + 1, spec.counts.size(), spec.counts.begin());
    std::copy_n(given.huffval, spec.symbols.size(), spec.symbols.begin());
    std::unique_ptr<HuffmanTable>& own = memory.tables[2 * number + is_dc];
    if (!own) own.reset(new HuffmanTable);
    own->assign(spec, is_dc);
    if (skips && !is_dc) own->prepare_groups();
    return own.get();
  };
  std::vector<HuffmanScan::Block> blocks;
  for (int i = 0; i < codec.blocks_in_MCU; ++i) {
    const size_t component = codec.MCU_membership[i];
    const jpeg_component_info& info = *codec.cur_comp_info[component];
    blocks.push_back({table(info.dc_tbl_no, true), table(info.ac_tbl_no, false), component});
  }
  const View data{codec.src->next_input_byte, codec.src->bytes_in_buffer};
  codec.scan.emplace(data, std::move(blocks), memory.scan);
  reinterpret_cast<EntropyDecoder*>(codec.entropy)->decode_mcu = read_mcu;
}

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

void start(Decompressor& codec, const JpegDecoding& options) {
  const bool has_inks = codec.num_components == 4;
  codec.out_color_space = has_inks                ? JCS_CMYK
                          : options.channels == 1 ? JCS_GRAYSCALE
                          : options.channels == 3 ? JCS_RGB
                                                  : JCS_EXT_RGBA;
  codec.scale_denom = options.ratio;
  codec.do_fancy_upsampling = options.fancy_upsampling;
  codec.dct_method = options.fast_dct ? JDCT_IFAST : JDCT_ISLOW;
  jpeg_start_decompress(&codec);
}

// Goes to the box's top. It returns the first column that will come, at or before the box's.
int crop(Decompressor& codec, Box box) {
  const int whole = codec.output_width;
  const int margin = box.width < kNarrowestCrop ? kNarrowestCrop : kCropMargin;
  JDIMENSION left = std::max(box.left - margin, 0);
  JDIMENSION width = std::min(box.left + box.width + margin, whole) - left;
  jpeg_crop_scanline(&codec, &left, &width);
  const int mcu_width = DCTSIZE * (codec.num_components == 1 ? 1 : codec.max_h_samp_factor);
  codec.first_column = left / mcu_width;
  codec.last_column = (left + width - 1) / mcu_width;
  if (box.top) jpeg_skip_scanlines(&codec, box.top);
  return left;
}

// Gives nothing if our Huffman decoder met data that is not sound.
std::optional<ImageView> try_to_decode(const JpegHeader& header, const JpegDecoding& options,
                                       Box box, JpegMemory& memory) {
  Decompressor codec;
  codec.errors.refuses_cut = !options.recovers_cut;
  jpeg_progress_mgr progress{};
  progress.progress_monitor = limit_scans;
  const auto attempt = [&](auto&& work) {
    if (codec.errors.attempt(work)) return true;
    if (codec.scan) return false;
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
  attempt([&] { start(codec, options); });
  // The other modes are rare, and some give other pixels in a crop than in the whole image.
  const bool crops = options.fancy_upsampling && options.ratio == 1 && !codec.progressive_mode &&
                     (box.top || box.width < header.width);
  const bool is_one_scan = header.is_sequential && codec.comps_in_scan == codec.num_components;
  if (is_one_scan && !codec.restart_interval && !options.library_only) {
    replace_huffman_decoder(codec, crops, memory);
  }
  int left = 0;
  if (crops && !attempt([&] { left = crop(codec, box); })) return std::nullopt;

  // libjpeg-turbo writes aligned rows past the CPU's caches, but these are read again at once.
  constexpr size_t kAlignment = 32, kOffset = 8;
  const size_t row_bytes = size_t{codec.output_width} * codec.output_components;
  const size_t stride = (row_bytes + kAlignment - 1) / kAlignment * kAlignment;
  memory.pixels.reserve(stride * box.height + kOffset);
  uint8_t* const pixels = memory.pixels.data() + kOffset;
  const bool succeeded = attempt([&] {
    for (int y; (y = int(codec.output_scanline) - box.top) < box.height;) {
      JSAMPROW rows[kRowsAtOnce];
      const int count = y < 0 ? 1 : std::min(kRowsAtOnce, box.height - y);
      for (int i = 0; i < count; ++i) rows[i] = pixels + std::max(y + i, 0) * stride;
      jpeg_read_scanlines(&codec, rows, count);
    }
  });
  if (!succeeded) return std::nullopt;
  for (int y = 0; y < box.height && codec.num_components == 4; ++y) {
    convert_inks(pixels + y * stride, codec.output_width, codec.saw_Adobe_marker, options.channels);
  }
  ImageView decoded({box.height, int(codec.output_width), options.channels}, pixels);
  decoded.stride = stride;
  return decoded.cropped({0, box.left - left, box.height, box.width});
}

struct Compressor : jpeg_compress_struct {
  Compressor() : jpeg_compress_struct() { err = &errors; }
  ~Compressor() { jpeg_destroy_compress(this); }

  Errors errors;
};

// Collects an encoder's output in a string, which doubles when it is full.
struct Output : jpeg_destination_mgr {
  Output() {
    init_destination = [](j_compress_ptr codec) { codec->dest->empty_output_buffer(codec); };
    empty_output_buffer = [](j_compress_ptr codec) -> boolean {
      auto& self = *static_cast<Output*>(codec->dest);
      const size_t used = self.bytes.size();
      self.bytes.resize(2 * used + (16 << 10));
      self.next_output_byte = reinterpret_cast<JOCTET*>(&self.bytes[used]);
      self.free_in_buffer = self.bytes.size() - used;
      return TRUE;
    };
    term_destination = [](j_compress_ptr codec) {
      auto& self = *static_cast<Output*>(codec->dest);
      self.bytes.resize(self.bytes.size() - self.free_in_buffer);
    };
  }

  std::string bytes;
};

}  // namespace

int libjpeg_turbo_version() { return LIBJPEG_TURBO_VERSION_NUMBER; }

ImageView decode_jpeg(const JpegHeader& header, const JpegDecoding& options, Box box,
                      JpegMemory& memory) {
  // Decoding stops below the box, so it would not always come to the place of a cut.
  if (!options.recovers_cut && !header.has_end()) throw_cut_jpeg(header.file);
  if (const auto decoded = try_to_decode(header, options, box, memory)) return *decoded;
  // What to make of damage, and what to call it, is left to the library.
  JpegDecoding again = options;
  again.library_only = true;
  return *try_to_decode(header, again, box, memory);
}

std::string encode_jpeg(const ImageView& image, const JpegEncoding& options) {
  Output destination;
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

ImageView decode_jpeg(const JpegHeader&, const JpegDecoding&, Box, JpegMemory&) {
  throw std::logic_error("this build has no libjpeg-turbo");
}

std::string encode_jpeg(const ImageView&, const JpegEncoding&) {
  throw std::logic_error("this build has no libjpeg-turbo");
}

}  // namespace feedline

#endif

// An image together with the crops, flips, padding and resize that have not been done to it yet.
//
// Each of those only changes which source pixels the outputs come from. So one pass does them all,
// and reads, or decodes, only the part of the source that it needs.
#pragma once

#include <optional>
#include <vector>

#include "image/jpeg.h"
#include "image/normalizer.h"
#include "image/taps.h"

namespace feedline {

// The memory that one thread uses again for each image.
struct Workspace {
  JpegMemory jpeg;
  Buffer passes[2], planes;
};

class PendingImage {
 public:
  // For each new row or column, the present one that it copies, or kFill.
  using Picks = std::vector<int>;
  static constexpr int kFill = -1;

  PendingImage(const ImageView& pixels, Workspace& workspace);
  PendingImage(const JpegHeader& jpeg, ImageShape shape, Workspace& workspace);

  ImageShape shape() const;

  void crop(Box box);
  void flip_columns();
  void flip_rows();
  // `fill` has a value for each channel, or one for all. It is empty if no pick is kFill.
  void pick(const Picks& rows, const Picks& columns, const std::vector<double>& fill = {});
  void resize(int64_t height, int64_t width, Filter filter, bool antialias);

  // Does the pending work, into `to`.
  void write(Destination to, const Normalization* normalization = nullptr) const;
  // Does the pending work, into the workspace. Returns the pixels, which the caller may change.
  uint8_t* settle(const Normalization* normalization = nullptr);

 private:
  // Without a scaling, `picks` are the source's rows or columns. With one, they are its outputs,
  // and its inputs start at `offset` in the source.
  struct Axis {
    explicit Axis(int size);
    bool is_run() const;

    Picks picks;
    std::optional<Scaling> scaling;
    int offset = 0;
  };

  ImageView source_part(Box box) const;
  template <typename Write>
  void resample(Write&& write) const;
  template <typename Write>
  void gather(Write&& write) const;

  ImageView source_;  // which has no data if it is the JPEG
  const JpegHeader* jpeg_ = nullptr;
  Axis rows_, columns_;
  std::vector<uint8_t> fill_;  // one pixel
  Workspace& workspace_;
  int passes_ = 0;
};

}  // namespace feedline

// The steps of feedline.image. Python has checked their arguments, which are torchvision's.
//
// A seed's draws are part of a state, so how each step draws must never change.
#pragma once

#include <array>
#include <functional>
#include <variant>

#include "image/pending_image.h"

namespace feedline {

using Range = std::pair<double, double>;

struct Resize {
  // The size for an image of this size.
  std::pair<int64_t, int64_t> size_for(int64_t rows, int64_t columns) const;

  int height, width;             // both 0 if the aspect ratio is kept
  int short_side, longest_side;  // each 0 if it is not given
  Filter filter;
  bool antialias;
};

struct CenterCrop {
  int height, width;
};

enum class Padding { kConstant, kEdge, kReflect, kSymmetric };

struct RandomCrop {
  int height, width;
  std::array<int, 4> padding;  // left, top, right, bottom
  bool pads_if_needed;
  std::vector<double> fill;
  Padding mode;
};

struct RandomResizedCrop {
  int height, width;
  Range scale, ratio;
  Filter filter;
  bool antialias;
};

struct RandomFlip {
  double probability;
  bool is_vertical;
};

struct ColorJitter {
  std::array<std::optional<Range>, 4> ranges;  // by ColorChange::Kind
};

// A step's place in this list is part of the key that it draws from.
using ImageStep = std::variant<Resize, CenterCrop, RandomCrop, RandomResizedCrop, RandomFlip,
                               ColorJitter, Normalization>;

// Gives the memory for a result of this shape, or throws.
using AllocateImage = std::function<Destination(ImageShape)>;

// Applies the steps, with the draws of `key`. Unless `is_fused`, each step makes a whole image.
void apply_steps(const std::vector<ImageStep>& steps, PendingImage& image, uint64_t key,
                 bool is_fused, Workspace& workspace, const AllocateImage& allocate);

}  // namespace feedline

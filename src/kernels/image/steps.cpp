#include "image/steps.h"

#include "base/random.h"
#include "image/colors.h"

namespace feedline {
namespace {

using Picks = PendingImage::Picks;

// The random numbers of one step for one image.
class Draws {
 public:
  explicit Draws(uint64_t key) : key_(key) {}

  double between(Range range) {
    const double fraction = (random_at(key_, count_++) >> 11) * 0x1p-53;
    return range.first + (range.second - range.first) * fraction;
  }
  int64_t up_to(int64_t most) { return random_below(key_, count_++, most + 1); }

 private:
  uint64_t key_, count_ = 0;
};

// The `count` places from `start` on, along an axis of `size` that is padded without end.
Picks padded_picks(int64_t start, int count, int64_t size, Padding mode) {
  const int64_t period = mode == Padding::kReflect ? std::max<int64_t>(2 * size - 2, 1) : 2 * size;
  Picks picks(count);
  for (int i = 0; i < count; ++i) {
    const int64_t at = start + i, folded = (at % period + period) % period;
    if (at >= 0 && at < size) {
      picks[i] = at;
    } else if (mode == Padding::kConstant) {
      picks[i] = PendingImage::kFill;
    } else if (mode == Padding::kEdge) {
      picks[i] = at < 0 ? 0 : size - 1;
    } else {
      picks[i] = folded < size ? folded : period - folded - (mode == Padding::kSymmetric);
    }
  }
  return picks;
}

// Crops a box that may reach outside the image.
void crop_padded(PendingImage& image, int64_t top, int64_t left, int height, int width,
                 Padding mode, const std::vector<double>& fill) {
  const ImageShape shape = image.shape();
  check_image_size(height, width, shape.pixel_bytes());
  if (top >= 0 && left >= 0 && top + height <= shape.height && left + width <= shape.width) {
    return image.crop({int(top), int(left), height, width});
  }
  image.pick(padded_picks(top, height, shape.height, mode),
             padded_picks(left, width, shape.width, mode),
             mode == Padding::kConstant ? fill : std::vector<double>());
}

void apply_step(const Resize& step, PendingImage& image, Draws&, Workspace&) {
  const auto [height, width] = step.size_for(image.shape().height, image.shape().width);
  image.resize(height, width, step.filter, step.antialias);
}

void apply_step(const CenterCrop& step, PendingImage& image, Draws&, Workspace&) {
  const auto start = [](int size, int wanted) -> int64_t {
    return wanted > size ? (size - wanted) / 2 : std::nearbyint((size - wanted) / 2.0);
  };
  const ImageShape shape = image.shape();
  crop_padded(image, start(shape.height, step.height), start(shape.width, step.width), step.height,
              step.width, Padding::kConstant, {0});
}

void apply_step(const RandomCrop& step, PendingImage& image, Draws& draws, Workspace&) {
  const ImageShape shape = image.shape();
  const auto start = [&](int64_t size, int wanted, int before, int after) {
    int64_t spare = size + before + after - wanted;
    if (spare >= 0) return draws.up_to(spare) - before;
    // What is missing is added on both sides.
    if (step.pads_if_needed) return draws.up_to(-spare) - before + spare;
    throw ImageError("RandomCrop wants " + std::to_string(step.height) + " rows and " +
                     std::to_string(step.width) + " columns, but the image has " +
                     std::to_string(shape.height) + " and " + std::to_string(shape.width) +
                     "; Resize it first, or pass pad_if_needed=True");
  };
  const int64_t top = start(shape.height, step.height, step.padding[1], step.padding[3]);
  const int64_t left = start(shape.width, step.width, step.padding[0], step.padding[2]);
  crop_padded(image, top, left, step.height, step.width, step.mode, step.fill);
}

Box random_box(const RandomResizedCrop& step, int height, int width, Draws& draws) {
  constexpr int kAttempts = 10;
  const auto [narrowest, widest] = step.ratio;
  for (int attempt = 0; attempt < kAttempts; ++attempt) {
    const double area = 1.0 * height * width * draws.between(step.scale);
    const double ratio = std::exp(draws.between({std::log(narrowest), std::log(widest)}));
    const double rows = std::nearbyint(std::sqrt(area / ratio));
    const double columns = std::nearbyint(std::sqrt(area * ratio));
    if (rows >= 1 && rows <= height && columns >= 1 && columns <= width) {
      const int top = draws.up_to(height - rows), left = draws.up_to(width - columns);
      return {top, left, int(rows), int(columns)};
    }
  }
  // The largest central box that has an allowed ratio.
  const int rows = std::clamp<double>(std::nearbyint(width / narrowest), 1, height);
  const int columns = std::clamp<double>(std::nearbyint(height * widest), 1, width);
  return {(height - rows) / 2, (width - columns) / 2, rows, columns};
}

void apply_step(const RandomResizedCrop& step, PendingImage& image, Draws& draws, Workspace&) {
  image.crop(random_box(step, image.shape().height, image.shape().width, draws));
  image.resize(step.height, step.width, step.filter, step.antialias);
}

void apply_step(const RandomFlip& step, PendingImage& image, Draws& draws, Workspace&) {
  if (draws.between({0, 1}) >= step.probability) return;
  step.is_vertical ? image.flip_rows() : image.flip_columns();
}

void apply_step(const ColorJitter& step, PendingImage& image, Draws& draws, Workspace& workspace) {
  std::vector<ColorChange> changes;
  for (size_t kind = 0; kind < step.ranges.size(); ++kind) {
    if (!step.ranges[kind]) continue;
    const ColorChange change{ColorChange::Kind(kind), float(draws.between(*step.ranges[kind]))};
    changes.insert(changes.begin() + draws.up_to(changes.size()), change);
  }
  if (!changes.empty()) change_colors(changes, image.shape(), image.settle(), workspace.planes);
}

void apply_step(const Normalization& step, PendingImage& image, Draws&, Workspace&) {
  image.settle(&step);
}

}  // namespace

std::pair<int64_t, int64_t> Resize::size_for(int64_t rows, int64_t columns) const {
  if (height) return {height, width};
  const int64_t shorter = std::min(rows, columns), longer = std::max(rows, columns);
  int64_t small = short_side, large = small * longer / shorter;
  if (!short_side || (longest_side && large > longest_side)) {
    small = short_side ? longest_side * small / large : longest_side * shorter / longer;
    large = longest_side;
  }
  small = std::max<int64_t>(small, 1);
  return columns <= rows ? std::pair(large, small) : std::pair(small, large);
}

void apply_steps(const std::vector<ImageStep>& steps, PendingImage& image, uint64_t key,
                 bool is_fused, Workspace& workspace, const AllocateImage& allocate) {
  const auto* last = steps.empty() ? nullptr : std::get_if<Normalization>(&steps.back());
  // A step draws by its kind, and by how many of that kind came before. So an image and its mask
  // get the same crop though only the image has a ColorJitter.
  uint64_t seen[std::variant_size_v<ImageStep>] = {};
  if (!is_fused) image.settle();
  for (size_t i = 0; i < steps.size() - (last != nullptr); ++i) {
    const size_t kind = steps[i].index();
    Draws draws(random_at(random_at(key, kind), seen[kind]++));
    std::visit([&](const auto& step) { apply_step(step, image, draws, workspace); }, steps[i]);
    if (!is_fused) image.settle();
  }
  ImageShape shape = image.shape();
  if (last) shape.sample = last->sample;
  image.write(allocate(shape), last);
}

}  // namespace feedline

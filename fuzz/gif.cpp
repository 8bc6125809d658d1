// No GIF makes the decoder leave its buffers, and the first frame is the same alone as among all.
#include "gif/gif.h"

#include <stdexcept>

#include "check.h"

using namespace feedline;

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  try {
    const gif::File file = gif::read_blocks({data, size});
    const size_t area = file.height * file.width, count = file.frames.size();
    if (area * count > 1 << 20) return 0;  // Python checks the claim
    std::vector<uint8_t> first(area * 3), all(count * area * 4), gray(count * area);
    gif::draw_frames(file, 1, 3, first.data());
    gif::draw_frames(file, count, 4, all.data());
    gif::draw_frames(file, count, 1, gray.data());
    for (size_t at = 0; at < first.size(); ++at) CHECK(first[at] == all[at / 3 * 4 + at % 3]);
  } catch (const std::invalid_argument&) {
  }
  return 0;
}

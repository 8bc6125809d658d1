// From a PNG's inflated rows to the pixels that TensorFlow gives.
#pragma once

#include "png/chunks.h"

namespace feedline::png {

// How many bytes the file's rows take once they are inflated.
size_t inflated_size(const File& file);

// Writes height x width x `channels` samples, for 1 to 4 channels. `rows` has inflated_size()
// bytes. Sample is uint8_t or uint16_t. Throws std::invalid_argument if a row is damaged.
template <typename Sample>
void decode_rows(const File& file, const uint8_t* rows, int channels, Sample* pixels);

}  // namespace feedline::png

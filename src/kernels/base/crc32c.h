// CRC32C (Castagnoli), and the masked form that TensorFlow's files store.
#pragma once

#include "base/bytes.h"

namespace feedline {

// The CRC of `data`. To continue a CRC, pass that of the preceding bytes as `before`.
uint32_t crc32c(const uint8_t* data, size_t size, uint32_t before = 0);

// The CRC of two runs of bytes joined, from the CRC of each and the size of the second.
uint32_t join_crc32c(uint32_t first, uint32_t second, uint64_t second_size);

inline uint32_t mask_crc32c(uint32_t crc) { return ((crc >> 15) | (crc << 17)) + 0xa282ead8u; }

inline uint32_t masked_crc32c(const uint8_t* data, size_t size) {
  return mask_crc32c(crc32c(data, size));
}

}  // namespace feedline

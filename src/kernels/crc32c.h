// CRC32C (Castagnoli), and the masked form that TensorFlow's files store.
#pragma once

#include "bytes.h"

namespace feedline {

uint32_t crc32c(const uint8_t* data, size_t size);

inline uint32_t masked_crc32c(const uint8_t* data, size_t size) {
  const uint32_t crc = crc32c(data, size);
  return ((crc >> 15) | (crc << 17)) + 0xa282ead8u;
}

}  // namespace feedline

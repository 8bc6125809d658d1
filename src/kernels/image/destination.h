// The memory that a finished image is written to.
#pragma once

#include "base/bytes.h"

#if defined(__x86_64__)
#include <emmintrin.h>
#endif

namespace feedline {

struct Destination {
  // Copies a row. A large batch is written past the CPU's caches, which saves reading it first.
  void write(size_t offset, const void* row, size_t size) const {
#if defined(__x86_64__)
    if (is_large && (reinterpret_cast<uintptr_t>(data + offset) | size) % kCacheLine == 0) {
      for (size_t i = 0; i < size / sizeof(__m128i); ++i) {
        _mm_stream_si128(reinterpret_cast<__m128i*>(data + offset) + i,
                         _mm_loadu_si128(static_cast<const __m128i*>(row) + i));
      }
      return;
    }
#endif
    std::memcpy(data + offset, row, size);
  }

  // Must be called before another thread reads the image.
  void finish() const {
#if defined(__x86_64__)
    if (is_large) _mm_sfence();
#endif
  }

  uint8_t* data;
  bool is_large = false;  // whether it is part of an array that no cache holds
};

}  // namespace feedline

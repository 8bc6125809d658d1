// Views of bytes, and unaligned little-endian loads and stores.
#pragma once

#include <cstddef>
#include <cstdint>
#include <cstring>
#include <string_view>

static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "feedline needs a little-endian CPU");

#define FEEDLINE_INLINE inline __attribute__((always_inline))
#define FEEDLINE_LIKELY(condition) __builtin_expect(static_cast<bool>(condition), 1)

namespace feedline {

constexpr size_t kCacheLine = 64;

struct View {
  const uint8_t* data = nullptr;
  size_t size = 0;

  const uint8_t* end() const { return data + size; }
  std::string_view text() const { return {reinterpret_cast<const char*>(data), size}; }
};

inline View view_of(std::string_view text) {
  return {reinterpret_cast<const uint8_t*>(text.data()), text.size()};
}

template <typename T>
FEEDLINE_INLINE T load(const uint8_t* from) {
  T value;
  std::memcpy(&value, from, sizeof value);
  return value;
}

template <typename T>
FEEDLINE_INLINE void store(uint8_t* to, T value) {
  std::memcpy(to, &value, sizeof value);
}

// memcpy, but an empty range may have null pointers.
FEEDLINE_INLINE void copy_bytes(void* to, const void* from, size_t size) {
  if (size) std::memcpy(to, from, size);
}

enum Cache { kSecondLevel = 2, kFirstLevel = 3 };

// Starts loading the first `size` bytes at `data` into the cache.
template <Cache cache = kFirstLevel>
FEEDLINE_INLINE void prefetch(const void* data, size_t size) {
  for (size_t at = 0; at < size; at += 64) {
    __builtin_prefetch(static_cast<const char*>(data) + at, 0, cache);
  }
}

}  // namespace feedline

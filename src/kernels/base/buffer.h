// Reference-counted memory. Large buffers are recycled: fresh ones cost more in page faults than
// any kernel spends on filling them.
#pragma once

#include <atomic>
#include <new>
#include <utility>
#include <vector>

#include "base/bytes.h"

namespace feedline {

class Buffer {
 public:
  // What a Buffer points to. It lies just before the data.
  struct alignas(16) Header {
    std::atomic<uint32_t> references;
    uint16_t padding;  // bytes between the start of the allocation and the header
    bool is_growing;   // whether grow() made it, which keeps it out of the pool
    size_t capacity;
  };

  Buffer() = default;
  // Allocates at least `size` uninitialised bytes. Throws std::bad_alloc.
  explicit Buffer(size_t size);
  Buffer(const Buffer& other) : Buffer(share(other.header_)) {}
  Buffer(Buffer&& other) noexcept : header_(other.release()) {}
  Buffer& operator=(Buffer other) noexcept {
    std::swap(header_, other.header_);
    return *this;
  }
  ~Buffer() {
    if (header_ && header_->references.fetch_sub(1, std::memory_order_acq_rel) == 1) {
      recycle(header_);
    }
  }

  // Takes over the reference that release() gave up.
  static Buffer adopt(Header* header) {
    Buffer buffer;
    buffer.header_ = header;
    return buffer;
  }
  // Adds a reference to a buffer that someone else keeps alive.
  static Buffer share(Header* header) {
    if (header) header->references.fetch_add(1, std::memory_order_relaxed);
    return adopt(header);
  }
  Header* release() { return std::exchange(header_, nullptr); }

  Header* header() const { return header_; }
  size_t capacity() const { return header_ ? header_->capacity : 0; }
  bool unique() const {
    return header_ && header_->references.load(std::memory_order_acquire) == 1;
  }
  template <typename T = uint8_t>
  T* data() const {
    return header_ ? reinterpret_cast<T*>(header_ + 1) : nullptr;
  }

  // Makes this an unshared buffer of `size` bytes or more. The contents are lost.
  void reserve(size_t size) {
    if (!unique() || capacity() < size) *this = Buffer(size);
  }

  // Makes this an unshared buffer of `size` bytes that starts with `kept`, which lies in it. After
  // the first call it grows by realloc, which moves a large buffer's pages without copying them.
  void grow(View kept, size_t size);

 private:
  static void recycle(Header* header);

  Header* header_ = nullptr;
};

// Reuses the buffers that are too large for the shared pool, such as batches of images, for as long
// as it lives. One thread uses it at a time.
class Recycler {
 public:
  Buffer take(size_t size);

 private:
  std::vector<Buffer> given_;  // the oldest first; one that is unique() is idle
};

// Returns a * b, as the size of an allocation. Throws std::bad_alloc if it overflows.
inline size_t checked_product(size_t a, size_t b) {
  size_t product;
  if (__builtin_mul_overflow(a, b, &product)) throw std::bad_alloc();
  return product;
}

}  // namespace feedline

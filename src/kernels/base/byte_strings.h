// A list of byte strings that lie in shared buffers, so slicing and reordering copy no data.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "base/buffer.h"

namespace feedline {

// Where a string was read, for error messages.
struct Origin {
  Origin(const std::string* path = nullptr, uint64_t record = 0, bool is_line = false)
      : path(path), record(record), is_line(is_line) {}

  const std::string* path;  // lives as long as the process; null if unknown
  uint64_t record : 63;     // from 0
  uint64_t is_line : 1;
};

struct ByteString {
  View bytes;
  Buffer::Header* owner = nullptr;
  Origin origin;
};

class ByteStrings {
 public:
  ByteStrings() = default;
  ByteStrings(ByteStrings&& other) noexcept { *this = std::move(other); }
  ByteStrings& operator=(ByteStrings&& other) noexcept {
    std::swap(items_, other.items_);
    std::swap(size_, other.size_);
    std::swap(owners_, other.owners_);
    std::swap(total_bytes_, other.total_bytes_);
    return *this;
  }

  size_t size() const { return size_; }
  size_t total_bytes() const { return total_bytes_; }
  const ByteString& operator[](size_t index) const { return begin()[index]; }
  const ByteString* begin() const { return items_.data<ByteString>(); }
  const ByteString* end() const { return begin() + size_; }

  void reserve(size_t count);

  // Keeps the string's buffer alive.
  FEEDLINE_INLINE void push_back(const ByteString& item) {
    if (owners_.empty() || owners_.back().header() != item.owner) keep_alive(item.owner);
    push_kept(item);
  }

  void keep_alive(Buffer::Header* owner) { owners_.push_back(Buffer::share(owner)); }

  // Calls keep_alive() for all the buffers of `other`'s strings.
  void keep_buffers_of(const ByteStrings& other) {
    owners_.insert(owners_.end(), other.owners_.begin(), other.owners_.end());
  }

  // Adds a string whose buffer has been given to keep_alive().
  FEEDLINE_INLINE void push_kept(const ByteString& item) {
    if ((size_ + 1) * sizeof(ByteString) > items_.capacity()) reserve(2 * size_ + 4);
    // By member: loading the whole of an item that was just stored in pieces stalls the CPU.
    ByteString& added = items_.data<ByteString>()[size_++];
    added.bytes.data = item.bytes.data;
    added.bytes.size = item.bytes.size;
    added.owner = item.owner;
    added.origin = item.origin;
    total_bytes_ += item.bytes.size;
  }

  // Adds the strings item_at(0) to item_at(count - 1). Unlike push_back(), it counts few references
  // even if the strings alternate between their buffers, as shuffled ones do.
  template <typename ItemAt>
  void extend(size_t count, ItemAt&& item_at) {
    constexpr int kRecentLog = 8;
    Buffer::Header *recent[1 << kRecentLog] = {}, *last = nullptr;
    for (size_t i = 0; i < count; ++i) {
      const ByteString& item = item_at(i);
      if (std::exchange(last, item.owner) != item.owner) {
        const uint64_t hash =
            reinterpret_cast<uintptr_t>(item.owner) * uint64_t{0x9E3779B97F4A7C15};
        Buffer::Header*& known = recent[hash >> (64 - kRecentLog)];
        if (std::exchange(known, item.owner) != item.owner) keep_alive(item.owner);
      }
      push_kept(item);
    }
  }

  // The same strings copied together, if they keep over twice their own size alive.
  std::optional<ByteStrings> copy_if_sparse() const;

 private:
  Buffer items_;  // the compiler would not inline a vector's emplace_back() in every kernel
  size_t size_ = 0;
  std::vector<Buffer> owners_;
  size_t total_bytes_ = 0;
};

}  // namespace feedline

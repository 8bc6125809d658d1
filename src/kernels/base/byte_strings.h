// A list of byte strings that lie in shared buffers, so slicing and reordering copy no data.
#pragma once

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
  size_t size() const { return items_.size(); }
  size_t total_bytes() const { return total_bytes_; }
  const ByteString& operator[](size_t index) const { return items_[index]; }
  auto begin() const { return items_.begin(); }
  auto end() const { return items_.end(); }

  void reserve(size_t count) { items_.reserve(count); }

  // Keeps the string's buffer alive.
  FEEDLINE_INLINE void push_back(const ByteString& item) {
    if (owners_.empty() || owners_.back().header() != item.owner) {
      owners_.push_back(Buffer::share(item.owner));
    }
    // By member: loading the whole of an item that was just stored in pieces stalls the CPU.
    ByteString& added = items_.emplace_back();
    added.bytes.data = item.bytes.data;
    added.bytes.size = item.bytes.size;
    added.owner = item.owner;
    added.origin = item.origin;
    total_bytes_ += item.bytes.size;
  }

  // The same strings, copied together if they keep over twice their own size alive.
  ByteStrings compacted() const;

 private:
  std::vector<ByteString> items_;
  std::vector<Buffer> owners_;
  size_t total_bytes_ = 0;
};

}  // namespace feedline

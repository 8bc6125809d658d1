#pragma once

#include <algorithm>
#include <vector>

#include "records/byte_source.h"

namespace feedline {

// Like a file if it is sized, and else like a decompressed stream.
class MemorySource : public ByteSource {
 public:
  MemorySource(const std::vector<uint8_t>& bytes, bool sized) : bytes_(bytes), sized_(sized) {}

  size_t read(uint8_t* to, size_t size) override {
    size = std::min(size, bytes_.size() - at_);
    copy_bytes(to, bytes_.data() + at_, size);
    at_ += size;
    return size;
  }
  std::optional<uint64_t> remaining() const override {
    return sized_ ? std::optional(bytes_.size() - at_) : std::nullopt;
  }

 private:
  const std::vector<uint8_t>& bytes_;
  bool sized_;
  size_t at_ = 0;
};

}  // namespace feedline

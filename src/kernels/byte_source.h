// Where a reader's bytes come from.
#pragma once

#include <optional>

#include "bytes.h"

namespace feedline {

class ByteSource {
 public:
  virtual ~ByteSource() = default;

  // Reads the next `size` bytes, or fewer at the end.
  virtual size_t read(uint8_t* to, size_t size) = 0;

  // Passes the next `size` bytes, or fewer at the end. By default it reads them.
  virtual uint64_t skip(uint64_t size);

  // How many bytes are left, if that is known without reading them.
  virtual std::optional<uint64_t> remaining() const { return std::nullopt; }
};

// The first `size` bytes of an open file. I/O failures throw std::system_error.
class FileSource : public ByteSource {
 public:
  FileSource(int descriptor, uint64_t size) : descriptor_(descriptor), size_(size) {}

  size_t read(uint8_t* to, size_t size) override;
  uint64_t skip(uint64_t size) override;
  std::optional<uint64_t> remaining() const override { return size_ - offset_; }

 private:
  int descriptor_;
  uint64_t size_;
  uint64_t offset_ = 0;
};

}  // namespace feedline

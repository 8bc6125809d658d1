// Where a reader's bytes come from.
#pragma once

#include <algorithm>
#include <optional>

#include "base/bytes.h"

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

  // After it has run out: whether damage, and not the file's end, stopped it.
  virtual bool is_damaged() const { return false; }
};

// A source of known size that can be read anywhere, so that skipping costs nothing.
class SizedSource : public ByteSource {
 public:
  explicit SizedSource(uint64_t size) : size_(size) {}

  size_t read(uint8_t* to, size_t size) final;
  uint64_t skip(uint64_t size) final;
  std::optional<uint64_t> remaining() const final { return size_ - offset_; }
  void seek(uint64_t offset) { offset_ = std::min(offset, size_); }

 private:
  virtual size_t read_at(uint64_t offset, uint8_t* to, size_t size) = 0;

  uint64_t size_;
  uint64_t offset_ = 0;
};

// The first `size` bytes of an open file. I/O failures throw std::system_error.
class FileSource : public SizedSource {
 public:
  FileSource(int descriptor, uint64_t size) : SizedSource(size), descriptor_(descriptor) {}

 private:
  size_t read_at(uint64_t offset, uint8_t* to, size_t size) override;

  int descriptor_;
};

}  // namespace feedline

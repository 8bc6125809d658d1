#include "base/byte_strings.h"

#include <algorithm>

namespace feedline {

void ByteStrings::reserve(size_t count) {
  const size_t needed = checked_product(count, sizeof(ByteString));
  if (needed <= items_.capacity()) return;
  const Buffer larger(needed);
  copy_bytes(larger.data(), items_.data(), size_ * sizeof(ByteString));
  items_ = larger;
}

std::optional<ByteStrings> ByteStrings::copy_if_sparse() const {
  std::vector<const Buffer::Header*> buffers;
  for (const Buffer& owner : owners_) {
    if (owner.header()) buffers.push_back(owner.header());
  }
  std::sort(buffers.begin(), buffers.end());
  buffers.erase(std::unique(buffers.begin(), buffers.end()), buffers.end());
  size_t pinned = 0;
  for (const Buffer::Header* buffer : buffers) pinned += buffer->capacity;
  if (pinned <= 2 * total_bytes_) return std::nullopt;

  const Buffer together(total_bytes_);
  uint8_t* to = together.data();
  ByteStrings copy;
  copy.reserve(size());
  for (const ByteString& item : *this) {
    copy_bytes(to, item.bytes.data, item.bytes.size);
    copy.push_back({{to, item.bytes.size}, together.header(), item.origin});
    to += item.bytes.size;
  }
  return copy;
}

}  // namespace feedline

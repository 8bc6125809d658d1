#include "byte_source.h"

#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <system_error>

#include "buffer.h"

namespace feedline {

uint64_t ByteSource::skip(uint64_t size) {
  const Buffer scratch(std::min<uint64_t>(size, 1 << 20));
  uint64_t skipped = 0;
  while (skipped < size) {
    const size_t got = read(scratch.data(), std::min<uint64_t>(size - skipped, scratch.capacity()));
    if (!got) break;
    skipped += got;
  }
  return skipped;
}

size_t FileSource::read(uint8_t* to, size_t size) {
  constexpr size_t kLargestRead = 1 << 30;  // macOS refuses 2 GiB
  size = std::min<uint64_t>(size, size_ - offset_);
  size_t done = 0;
  while (done < size) {
    const ssize_t got = pread(descriptor_, to + done, std::min(size - done, kLargestRead), offset_);
    if (got < 0 && errno == EINTR) continue;
    if (got < 0) throw std::system_error(errno, std::generic_category());
    if (got == 0) break;
    done += got;
    offset_ += got;
  }
  return done;
}

uint64_t FileSource::skip(uint64_t size) {
  size = std::min(size, size_ - offset_);
  offset_ += size;
  return size;
}

}  // namespace feedline

#include "records/byte_source.h"

#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <system_error>

#include "base/buffer.h"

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

size_t SizedSource::read(uint8_t* to, size_t size) {
  const size_t got = read_at(offset_, to, std::min<uint64_t>(size, size_ - offset_));
  offset_ += got;
  return got;
}

uint64_t SizedSource::skip(uint64_t size) {
  size = std::min(size, size_ - offset_);
  offset_ += size;
  return size;
}

size_t FileSource::read_at(uint64_t offset, uint8_t* to, size_t size) {
  constexpr size_t kLargestRead = 1 << 30;  // macOS refuses 2 GiB
  size_t done = 0;
  while (done < size) {
    const size_t wanted = std::min(size - done, kLargestRead);
    const ssize_t got = pread(descriptor_, to + done, wanted, offset + done);
    if (got < 0 && errno == EINTR) continue;
    if (got < 0) throw std::system_error(errno, std::generic_category());
    if (got == 0) break;
    done += got;
  }
  return done;
}

}  // namespace feedline

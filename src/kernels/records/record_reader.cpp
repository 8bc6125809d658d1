#include "records/record_reader.h"

#include <algorithm>

namespace feedline {

bool RecordReader::start_at(uint64_t offset, uint64_t record) {
  offset_ = offset;
  record_ = record;
  return source_->skip(offset) == offset;
}

RecordScan RecordReader::scan(uint64_t count, RecordChoice choice, size_t max_bytes) {
  RecordScan scan;
  scan.records.reserve(std::min<uint64_t>(choice.all ? count : choice.count, 4096));
  if (!ended_) fill(scan, count, choice, max_bytes);
  return scan;
}

// Makes `needed` contiguous bytes available, reading up to `ahead` more. False if the source ends.
bool RecordReader::buffer(size_t needed, size_t ahead) {
  const uint64_t room = options_.read_limit - std::min(options_.read_limit, offset_ + needed);
  ahead = std::min<uint64_t>(ahead, room);
  while (buffered() < needed) {
    const size_t kept = buffered();
    size_t size = needed + ahead;
    if (const auto remaining = source_->remaining()) {
      if (kept + *remaining < needed) return false;
      size = std::min<uint64_t>(size, kept + *remaining);
    } else {
      // A stream's claims cannot be checked, so memory grows only as its bytes arrive.
      size = std::min(size, std::max<size_t>(4 * kept, 4 << 20));
    }
    Buffer next(size);
    copy_bytes(next.data(), at_, kept);
    const size_t got = source_->read(next.data() + kept, size - kept);
    chunk_ = std::move(next);
    at_ = chunk_.data();
    end_ = at_ + kept + got;
    if (kept + got < size) break;
  }
  return buffered() >= needed;
}

bool RecordReader::discard(uint64_t size) {
  if (size < kLargeRecord && buffered() < size && !buffer(size, options_.read_bytes)) return false;
  const uint64_t here = std::min<uint64_t>(size, buffered());
  at_ += here;
  return here == size || source_->skip(size - here) == size - here;
}

bool RecordReader::source_is_whole() const {
  // A file that shrank while it was open ends before its size.
  return !source_->remaining().value_or(0) && !source_->is_damaged();
}

bool RecordReader::fail(RecordFault fault, uint64_t length) {
  fatal_damage_ = RecordDamage{fault, offset_, record_, length, 0};
  ended_ = true;
  return false;
}

}  // namespace feedline

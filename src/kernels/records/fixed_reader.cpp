#include "records/fixed_reader.h"

#include <algorithm>

namespace feedline {

void FixedReader::fill(RecordScan& scan, uint64_t count, RecordChoice choice, size_t max_bytes) {
  const uint64_t needed = record_bytes_ + footer_bytes_;
  for (uint64_t spent = 0; scan.passed < count && spent < max_bytes;) {
    const auto remaining = source_->remaining();
    uint64_t passing = 1;
    if (remaining && buffered() + *remaining < needed) return finish();
    if (remaining && !choice.wants_next(scan)) {
      // The size says how many there are, so all up to the next wanted one are passed at once.
      const size_t index = scan.records.size();
      const uint64_t wanted = index < choice.count ? choice.positions[index] : count;
      passing = std::min(std::min(wanted, count) - scan.passed,
                         (buffered() + *remaining - footer_bytes_) / record_bytes_);
      if (!discard(passing * record_bytes_)) return finish();
    } else {
      // Where the size is unknown, only a footer's worth of bytes after it shows a record to be
      // one.
      const uint64_t size = remaining ? record_bytes_ : needed;
      const size_t ahead = size < kLargeRecord ? options_.read_bytes : size - record_bytes_;
      if (buffered() < size && !buffer(size, ahead)) return finish();
      if (choice.wants_next(scan)) {
        keep(scan, {at_, record_bytes_}, {options_.path, record_}, record_);
      }
      at_ += record_bytes_;
      spent += record_bytes_;
    }
    offset_ += passing * record_bytes_;
    record_ += passing;
    scan.passed += passing;
  }
}

void FixedReader::finish() {
  ended_ = true;
  const uint64_t rest = buffered() + source_->remaining().value_or(0);
  if (rest != footer_bytes_ || source_->is_damaged()) fail(RecordFault::kCutRecord, rest);
}

}  // namespace feedline

#include "tfrecord.h"

#include <algorithm>

#include "crc32c.h"

namespace feedline {
namespace {

// A record this long is read into a buffer of its own, which later stages keep without copying,
// and is skipped by seeking.
constexpr uint64_t kLargeRecord = 16 << 10;
// What a seek counts for in a scan's byte budget.
constexpr uint64_t kSeekCost = 1 << 10;
// No file is this long, and lengths below it cannot overflow.
constexpr uint64_t kImpossibleLength = uint64_t{1} << 62;

}  // namespace

void frame_record(View payload, uint8_t* to) {
  store<uint64_t>(to, payload.size);
  store<uint32_t>(to + 8, masked_crc32c(to, 8));
  copy_bytes(to + kRecordHeaderBytes, payload.data, payload.size);
  // Of the copy, which no other thread can change.
  const uint32_t crc = masked_crc32c(to + kRecordHeaderBytes, payload.size);
  store<uint32_t>(to + kRecordHeaderBytes + payload.size, crc);
}

bool is_record_header(const uint8_t* header) {
  return masked_crc32c(header, 8) == load<uint32_t>(header + 8);
}

bool RecordReader::start_at(uint64_t offset, uint64_t record) {
  offset_ = offset;
  record_ = record;
  return source_->skip(offset) == offset;
}

// Makes `needed` contiguous bytes available, reading up to `ahead` more. False if the source ends.
bool RecordReader::buffer(size_t needed, size_t ahead) {
  while (buffered() < needed) {
    const size_t kept = buffered();
    size_t size = needed + ahead;
    if (const auto remaining = source_->remaining()) {
      if (kept + *remaining < needed) {
        if (needed > kRecordHeaderBytes) return false;
        size = kRecordHeaderBytes;
      } else {
        size = std::min<uint64_t>(size, kept + *remaining);
      }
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

bool RecordReader::fail(RecordFault fault, uint64_t length) {
  fatal_damage_ = RecordDamage{fault, offset_, record_, length, 0};
  ended_ = true;
  return false;
}

bool RecordReader::read_header(uint64_t& length) {
  if (buffered() < kRecordHeaderBytes &&
      !buffer(kRecordHeaderBytes, among_large_ ? 0 : options_.read_bytes)) {
    ended_ = true;
    // A file that shrank while it was open ends before its size.
    const bool whole = !buffered() && !source_->remaining().value_or(0);
    return whole ? false : fail(RecordFault::kCutHeader, 0);
  }
  if (!is_record_header(at_)) return fail(RecordFault::kLengthChecksum, 0);
  length = load<uint64_t>(at_);
  among_large_ = length >= kLargeRecord;
  return length < kImpossibleLength || fail(RecordFault::kCutRecord, length);
}

RecordScan RecordReader::scan(uint64_t count, RecordChoice choice, size_t max_bytes) {
  RecordScan scan;
  scan.records.reserve(std::min<uint64_t>(choice.all ? count : choice.count, 4096));
  uint64_t spent = 0, length = 0;
  while (scan.passed < count && spent < max_bytes && !ended_ && read_header(length)) {
    const size_t index = scan.records.size();
    const bool chosen =
        choice.all ||
        (index < choice.count && static_cast<uint64_t>(choice.positions[index]) == scan.passed);
    const bool loaded = chosen && length <= options_.max_record_bytes;
    const uint64_t size = length + kRecordFrameBytes;
    const size_t ahead = among_large_ ? kRecordHeaderBytes : options_.read_bytes;
    if (loaded ? buffered() < size && !buffer(size, ahead) : !discard(size)) {
      fail(RecordFault::kCutRecord, length);
      break;
    }
    if (chosen) {
      const uint8_t* payload = loaded ? at_ + kRecordHeaderBytes : nullptr;
      const Origin origin{options_.path, record_};
      if (loaded && masked_crc32c(payload, length) == load<uint32_t>(payload + length)) {
        scan.records.push_back({{payload, length}, chunk_.header(), origin});
      } else {
        const auto fault = loaded ? RecordFault::kPayloadChecksum : RecordFault::kOverLimit;
        scan.damaged.push_back({fault, offset_, record_, length, index});
        scan.records.push_back({{}, nullptr, origin});
      }
      if (loaded) at_ += size;
    }
    spent += !loaded && among_large_ && source_->remaining() ? kSeekCost : size;
    offset_ += size;
    ++record_;
    ++scan.passed;
  }
  return scan;
}

}  // namespace feedline

#include "records/tfrecord.h"

#include "base/crc32c.h"

namespace feedline {
namespace {

// What a seek counts for in a scan's byte budget.
constexpr uint64_t kSeekCost = 1 << 10;
// No file is this long, and lengths below it cannot overflow.
constexpr uint64_t kImpossibleLength = uint64_t{1} << 62;

}  // namespace

void frame_record(View payload, uint8_t* to) {
  copy_bytes(to + kRecordHeaderBytes, payload.data, payload.size);
  seal_record(to, payload.size);  // the copy, which no other thread can change
}

uint8_t* seal_record(uint8_t* record, size_t size) {
  uint8_t* payload = record + kRecordHeaderBytes;
  store<uint64_t>(record, size);
  store<uint32_t>(record + 8, masked_crc32c(record, 8));
  store<uint32_t>(payload + size, masked_crc32c(payload, size));
  return record + size + kRecordFrameBytes;
}

bool is_record_header(const uint8_t* header) {
  return masked_crc32c(header, 8) == load<uint32_t>(header + 8);
}

bool TFRecordReader::read_header(uint64_t& length) {
  if (buffered() < kRecordHeaderBytes &&
      !buffer(kRecordHeaderBytes, among_large_ ? 0 : options_.read_bytes)) {
    ended_ = true;
    return !buffered() && source_is_whole() ? false : fail(RecordFault::kCutHeader, 0);
  }
  if (!is_record_header(at_)) return fail(RecordFault::kLengthChecksum, 0);
  length = load<uint64_t>(at_);
  among_large_ = length >= kLargeRecord;
  return length < kImpossibleLength || fail(RecordFault::kCutRecord, length);
}

void TFRecordReader::fill(RecordScan& scan, uint64_t count, RecordChoice choice, size_t max_bytes) {
  uint64_t spent = 0, length = 0;
  while (scan.passed < count && spent < max_bytes && read_header(length)) {
    const bool chosen = choice.wants_next(scan);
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
        keep(scan, {payload, length}, origin, offset_);
      } else {
        spoil(scan, loaded ? RecordFault::kPayloadChecksum : RecordFault::kOverLimit, length);
        keep(scan, {}, origin, offset_);
      }
      if (loaded) at_ += size;
    }
    spent += !loaded && among_large_ && source_->remaining() ? kSeekCost : size;
    offset_ += size;
    ++record_;
    ++scan.passed;
  }
}

}  // namespace feedline

// TFRecord framing. A record is: u64 length, its masked CRC, the payload, its masked CRC.
#pragma once

#include <memory>
#include <vector>

#include "byte_source.h"
#include "byte_strings.h"

namespace feedline {

constexpr size_t kRecordHeaderBytes = 12;
constexpr size_t kRecordFrameBytes = 16;

// Writes payload.size + kRecordFrameBytes bytes.
void frame_record(View payload, uint8_t* to);

bool is_record_header(const uint8_t* header);

enum class RecordFault {
  // These cost one record.
  kPayloadChecksum,
  kOverLimit,
  // These cost the rest of the file.
  kLengthChecksum,
  kCutHeader,
  kCutRecord,
};

struct RecordDamage {
  RecordFault fault;
  uint64_t offset;  // of the record's start
  uint64_t record;
  uint64_t length;  // as the header claims
  size_t index;     // of the empty string that stands in for it
};

struct RecordScan {
  ByteStrings records;
  uint64_t passed = 0;
  std::vector<RecordDamage> damaged;
};

// Which of the records that a scan passes it returns: all, or those at `count` rising positions.
struct RecordChoice {
  bool all;
  const int64_t* positions;
  size_t count;
};

class RecordReader {
 public:
  struct Options {
    size_t read_bytes;
    uint64_t max_record_bytes;
    const std::string* path;
  };

  RecordReader(std::unique_ptr<ByteSource> source, Options options)
      : source_(std::move(source)), options_(options) {}

  // Before the first scan, moves to a record's start. False if the source ends before it.
  bool start_at(uint64_t offset, uint64_t record);

  // Passes up to `count` records, stopping early after about `max_bytes`. Only the chosen ones
  // have their payloads read and checked. Passes none once the reader has ended.
  RecordScan scan(uint64_t count, RecordChoice choice, size_t max_bytes);

  uint64_t offset() const { return offset_; }
  uint64_t record() const { return record_; }
  size_t buffered() const { return end_ - at_; }
  // What ended the file early, if anything did.
  const std::optional<RecordDamage>& fatal_damage() const { return fatal_damage_; }

 private:
  bool buffer(size_t needed, size_t ahead);
  bool discard(uint64_t size);
  bool read_header(uint64_t& length);
  bool fail(RecordFault fault, uint64_t length);

  std::unique_ptr<ByteSource> source_;
  Options options_;
  Buffer chunk_;
  const uint8_t *at_ = nullptr, *end_ = nullptr;  // the unread part of chunk_
  uint64_t offset_ = 0, record_ = 0;
  bool among_large_ = false;
  bool ended_ = false;
  std::optional<RecordDamage> fatal_damage_;
};

}  // namespace feedline

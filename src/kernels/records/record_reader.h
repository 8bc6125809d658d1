// What the readers of every kind of record file share.
#pragma once

#include <memory>
#include <vector>

#include "base/byte_strings.h"
#include "records/byte_source.h"

namespace feedline {

enum class RecordFault {
  // These cost one record.
  kPayloadChecksum,
  kOverLimit,
  // These cost the rest of the file.
  kLengthChecksum,
  kCutHeader,
  kCutRecord,
  kOpenQuote,
};

struct RecordDamage {
  RecordFault fault;
  uint64_t offset;  // of the record's start
  uint64_t record;
  uint64_t length;  // as far as it is known
  size_t index;     // of the empty string that stands in for it
};

struct RecordScan {
  ByteStrings records;
  uint64_t passed = 0;
  std::vector<RecordDamage> damaged;
  std::vector<int64_t> keys;  // the number that names each record, if they were asked for
};

// Which of the records that a scan passes it returns: all, or those at `count` rising positions.
struct RecordChoice {
  bool all;
  const int64_t* positions;
  size_t count;

  bool wants_next(const RecordScan& scan) const {
    const size_t index = scan.records.size();
    return all || (index < count && static_cast<uint64_t>(positions[index]) == scan.passed);
  }
};

class RecordReader {
 public:
  struct Options {
    size_t read_bytes;
    uint64_t max_record_bytes;
    const std::string* path;
    bool keyed = false;
    uint64_t read_limit = UINT64_MAX;  // past this offset, only what a record needs is read
  };

  RecordReader(std::unique_ptr<ByteSource> source, Options options)
      : source_(std::move(source)), options_(options) {}
  virtual ~RecordReader() = default;

  // Before the first scan, moves to a record's start. False if the source ends before it.
  bool start_at(uint64_t offset, uint64_t record);

  // Passes up to `count` records, stopping early after about `max_bytes`. Only the chosen ones
  // have their payloads read and checked. Passes none once the reader has ended.
  RecordScan scan(uint64_t count, RecordChoice choice, size_t max_bytes);

  uint64_t offset() const { return offset_; }
  // How many records lie before the offset; in a text file, how many lines.
  uint64_t record() const { return record_; }
  size_t buffered() const { return end_ - at_; }
  // About how many bytes of records it can give without reading.
  virtual size_t at_hand() const { return buffered(); }
  // What ended the file early, if anything did.
  const std::optional<RecordDamage>& fatal_damage() const { return fatal_damage_; }

 protected:
  // A record this long is read into a buffer of its own, which later stages keep without copying,
  // and is skipped by seeking.
  static constexpr uint64_t kLargeRecord = 16 << 10;

  virtual void fill(RecordScan& scan, uint64_t count, RecordChoice choice, size_t max_bytes) = 0;

  bool buffer(size_t needed, size_t ahead);
  bool discard(uint64_t size);
  // Whether the source, which has run out, ended where it should.
  bool source_is_whole() const;
  bool fail(RecordFault fault, uint64_t length);

  void keep(RecordScan& scan, View bytes, Origin origin, uint64_t key) const {
    scan.records.push_back({bytes, bytes.data ? chunk_.header() : nullptr, origin});
    if (options_.keyed) scan.keys.push_back(key);
  }
  // Notes that the record to be kept next is damaged.
  void spoil(RecordScan& scan, RecordFault fault, uint64_t length) const {
    scan.damaged.push_back({fault, offset_, record_, length, scan.records.size()});
  }

  std::unique_ptr<ByteSource> source_;
  Options options_;
  Buffer chunk_;
  const uint8_t *at_ = nullptr, *end_ = nullptr;  // the unread part of chunk_
  uint64_t offset_ = 0, record_ = 0;
  bool ended_ = false;

 private:
  std::optional<RecordDamage> fatal_damage_;
};

}  // namespace feedline

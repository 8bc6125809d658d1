// TFRecord framing. A record is: u64 length, its masked CRC, the payload, its masked CRC.
#pragma once

#include "records/record_reader.h"

namespace feedline {

constexpr size_t kRecordHeaderBytes = 12;
constexpr size_t kRecordFrameBytes = 16;

// Writes payload.size + kRecordFrameBytes bytes.
void frame_record(View payload, uint8_t* to);

// Frames the `size` bytes that already lie after the header's place. Returns the record's end.
uint8_t* seal_record(uint8_t* record, size_t size);

bool is_record_header(const uint8_t* header);

// Its keys are offsets.
class TFRecordReader : public RecordReader {
 public:
  using RecordReader::RecordReader;

 protected:
  void fill(RecordScan& scan, uint64_t count, RecordChoice choice, size_t max_bytes) override;

 private:
  bool read_header(uint64_t& length);

  bool among_large_ = false;
};

}  // namespace feedline

// Records of one length, followed by a footer.
#pragma once

#include "records/record_reader.h"

namespace feedline {

// Its keys are the records' numbers. The caller starts it after the header.
class FixedReader : public RecordReader {
 public:
  // Both sizes must be under 2^62.
  FixedReader(std::unique_ptr<ByteSource> source, Options options, uint64_t record_bytes,
              uint64_t footer_bytes)
      : RecordReader(std::move(source), options),
        record_bytes_(record_bytes),
        footer_bytes_(footer_bytes) {}

 private:
  void fill(RecordScan& scan, uint64_t count, RecordChoice choice, size_t max_bytes) override;
  void finish();

  uint64_t record_bytes_, footer_bytes_;
};

}  // namespace feedline

// Any bytes scan without a fault. Reading and skipping, from a file or a stream, pass the same
// records, as does reading ahead in stretches, and the records survive a shuffle buffer's slots.
// Gathering by offset finds the same records, or none.
#include "records/tfrecord.h"

#include <fuzzer/FuzzedDataProvider.h>
#include <unistd.h>

#include <cstdio>

#include "base/crc32c.h"
#include "check.h"
#include "memory_source.h"
#include "records/read_ahead.h"
#include "records/record_gather.h"
#include "shuffle/string_slots.h"

using namespace feedline;

namespace {

// A fuzzer cannot guess checksums, so the file is built of whole records, lies and raw bytes.
std::vector<uint8_t> build_file(FuzzedDataProvider& input) {
  std::vector<uint8_t> file;
  while (input.remaining_bytes() && file.size() < 200'000) {
    const size_t at = file.size();
    const int choice = input.ConsumeIntegralInRange(0, 7);
    std::vector<uint8_t> bytes = input.ConsumeBytes<uint8_t>(input.ConsumeIntegral<uint8_t>());
    if (choice == 0) {
      file.insert(file.end(), bytes.begin(), bytes.end());
    } else if (choice == 1) {
      file.resize(at + kRecordHeaderBytes);
      store(&file[at], input.ConsumeIntegral<uint64_t>() >> input.ConsumeIntegralInRange(0, 63));
      store(&file[at + 8], masked_crc32c(&file[at], 8));
    } else {
      if (choice == 2) bytes.resize(bytes.size() * 150);
      file.resize(at + bytes.size() + kRecordFrameBytes);
      frame_record({bytes.data(), bytes.size()}, &file[at]);
    }
  }
  return file;
}

void check_in_file(const ByteStrings& records, const std::vector<uint8_t>& file,
                   const std::vector<size_t>& offsets) {
  for (const ByteString& item : records) {
    const uint8_t* payload = file.data() + offsets.at(item.origin.record) + kRecordHeaderBytes;
    CHECK(std::equal(item.bytes.data, item.bytes.end(), payload));
  }
}

}  // namespace

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  FuzzedDataProvider input(data, size);
  const RecordReader::Options options{input.ConsumeIntegral<uint16_t>(),
                                      input.ConsumeBool() ? 100u : 1u << 31, nullptr};
  const size_t request = input.ConsumeIntegralInRange(1, 9);
  const std::vector<uint8_t> file = build_file(input);

  std::vector<size_t> offsets;
  size_t end = 0;
  while (file.size() - end >= kRecordFrameBytes && is_record_header(&file[end]) &&
         load<uint64_t>(&file[end]) <= file.size() - end - kRecordFrameBytes) {
    offsets.push_back(end);
    end += load<uint64_t>(&file[end]) + kRecordFrameBytes;
  }

  const int64_t some[] = {1, 2, 5}, first_slot[9] = {};
  for (const RecordChoice choice : {RecordChoice{true, nullptr, 0}, RecordChoice{false, some, 3},
                                    RecordChoice{false, nullptr, 0}}) {
    for (const bool sized : {true, false}) {
      TFRecordReader reader(std::make_unique<MemorySource>(file, sized), options);
      StringSlots slots;
      for (RecordScan scan; (scan = reader.scan(request, choice, 1 << 16)).passed;) {
        check_in_file(scan.records, file, offsets);
        if (slots.size()) check_in_file(slots.exchange(first_slot, scan.records), file, offsets);
        slots.append(scan.records);
      }
      CHECK(reader.record() == offsets.size() && reader.offset() == end);
      CHECK(reader.fatal_damage().has_value() == (end < file.size()));
    }
  }

  // The whole file as one place: gathering accepts it only as exactly its records.
  static const std::string no_path;
  std::vector<size_t> missed;
  std::vector<uint64_t> stamps;
  const RecordPlace whole{Origin(&no_path), 0, file.size(), file.data()};
  const ByteStrings gathered = gather_records({whole}, request, missed, stamps);
  CHECK(gathered.size() == request);
  if (missed.empty()) {
    CHECK(offsets.size() == request && end == file.size());
    check_in_file(gathered, file, offsets);
  }

  static FILE* const stored = std::tmpfile();
  CHECK(pwrite(fileno(stored), file.data(), file.size(), 0) == static_cast<ssize_t>(file.size()));
  TFRecordReader alone(std::make_unique<MemorySource>(file, true), options);
  AheadReader helped(fileno(stored), file.size(), options);
  for (RecordScan expected;
       (expected = alone.scan(request, {true, nullptr, 0}, SIZE_MAX)).passed;) {
    if (helped.read_ahead(4 * options.read_bytes) % 2) helped.ahead()->work();
    const RecordScan scan = helped.scan(request, {true, nullptr, 0}, SIZE_MAX);
    check_in_file(scan.records, file, offsets);
    CHECK(scan.records.total_bytes() == expected.records.total_bytes());
    CHECK(scan.damaged.size() == expected.damaged.size() && helped.offset() == alone.offset());
  }
  CHECK(!helped.scan(1, {true, nullptr, 0}, 1).passed);
  CHECK(helped.fatal_damage().has_value() == (end < file.size()));
  return 0;
}

// Reading, framing and checking the next stretches of a local TFRecord file on several threads.
#pragma once

#include <condition_variable>
#include <deque>
#include <mutex>

#include "records/tfrecord.h"

namespace feedline {

// The records that start in a range of a file's bytes.
struct Stretch {
  enum class State { kWaiting, kReading, kDone };

  Stretch(uint64_t from, uint64_t to) : from(from), to(to), offset(to) {}

  uint64_t from, to;
  State state = State::kWaiting;
  ByteStrings records;
  size_t count = 0;  // how many of the records lie before any damage
  size_t next = 0;   // the first that has not been used
  uint64_t offset;   // of that one
};

// The stretches of one file. A reader plans and uses them, and any thread may work() on them.
//
// A thread cannot know where a stretch's first record starts, so it takes the first place whose
// bytes are a valid header. The reader uses a record only if it has itself arrived at that very
// offset, so a wrong guess costs time and nothing else.
class ReadAhead {
 public:
  // Takes over the descriptor.
  ReadAhead(int descriptor, uint64_t size, RecordReader::Options options)
      : descriptor_(descriptor), size_(size), options_(options) {}
  ~ReadAhead();

  // Reads stretches until none is waiting.
  void work() noexcept;
  // Makes work() return soon. It takes no lock, since a forked child may call it.
  void cancel() { is_cancelled_ = true; }

  // Plans stretches of `span` bytes from `offset` up to `end`. Returns how many it added.
  size_t plan(uint64_t offset, uint64_t end, uint64_t span);
  uint64_t planned_to() const { return planned_to_; }

  // The stretch whose next record starts at `offset`, once it has been read; or null.
  Stretch* at(uint64_t offset);

 private:
  bool read_one(std::unique_lock<std::mutex>& lock);
  void read(Stretch& stretch) const;
  std::optional<uint64_t> find_header(uint64_t from, uint64_t to) const;

  const int descriptor_;
  const uint64_t size_;
  const RecordReader::Options options_;
  std::atomic<bool> is_cancelled_ = false;
  uint64_t planned_to_ = 0;
  std::mutex mutex_;
  std::condition_variable finished_;
  std::deque<std::shared_ptr<Stretch>> stretches_;
};

// A reader of a local file that takes its records from stretches, once read_ahead() has planned
// some. It reads by itself whatever they lack, which includes every damaged record.
class AheadReader : public TFRecordReader {
 public:
  AheadReader(int descriptor, uint64_t size, Options options);
  ~AheadReader() override { stop_reading_ahead(); }

  // Plans up to `window` bytes past the offset, if a quarter of that is still unplanned. Returns
  // how many stretches it added.
  size_t read_ahead(uint64_t window);
  void stop_reading_ahead();
  const std::shared_ptr<ReadAhead>& ahead() const { return ahead_; }

  size_t at_hand() const override;

 private:
  void fill(RecordScan& scan, uint64_t count, RecordChoice choice, size_t max_bytes) override;
  void catch_up();

  const int descriptor_;
  const uint64_t size_;
  std::shared_ptr<ReadAhead> ahead_;
  Stretch* current_ = nullptr;  // the one that the last record came from, if it has more
  bool is_source_behind_ = false;
};

}  // namespace feedline

#include "records/read_ahead.h"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>

namespace feedline {
namespace {

// A stretch is so many mean records long, since finding its first header costs half of one.
constexpr uint64_t kRecordsPerStretch = 16;
constexpr uint64_t kStretchesPerWindow = 8;
constexpr size_t kFirstSearchBytes = 4 << 10, kLongestSearchBytes = 32 << 10;

// The first place before `end` that holds the header of a record under 4 GiB, or null.
const uint8_t* first_header(const uint8_t* at, const uint8_t* end) {
  for (; at + kRecordHeaderBytes <= end; ++at) {
    const void* zero = std::memchr(at + 4, 0, end - at - (kRecordHeaderBytes - 1));
    if (!zero) break;
    at = static_cast<const uint8_t*>(zero) - 4;
    if (!load<uint32_t>(at + 4) && load<uint32_t>(at + 8) && is_record_header(at)) return at;
  }
  return nullptr;
}

}  // namespace

ReadAhead::~ReadAhead() { close(descriptor_); }

void ReadAhead::work() noexcept {
  std::unique_lock<std::mutex> lock(mutex_);
  while (!is_cancelled_ && read_one(lock)) continue;
}

size_t ReadAhead::plan(uint64_t offset, uint64_t end, uint64_t span) {
  const std::lock_guard<std::mutex> lock(mutex_);
  size_t added = 0;
  for (uint64_t from = std::max(offset, planned_to_); from < std::min(end, size_); ++added) {
    planned_to_ = std::min(from + span, size_);
    stretches_.push_back(std::make_shared<Stretch>(from, planned_to_));
    from = planned_to_;
  }
  return added;
}

Stretch* ReadAhead::at(uint64_t offset) {
  std::unique_lock<std::mutex> lock(mutex_);
  while (!stretches_.empty() && stretches_.front()->to <= offset) stretches_.pop_front();
  if (stretches_.empty() || offset < stretches_.front()->from) return nullptr;
  Stretch& stretch = *stretches_.front();
  if (stretch.state == Stretch::State::kWaiting) read_one(lock);
  finished_.wait(lock, [&] { return stretch.state == Stretch::State::kDone; });
  while (stretch.next < stretch.count && stretch.offset < offset) {
    stretch.offset += stretch.records[stretch.next++].bytes.size + kRecordFrameBytes;
  }
  return stretch.next < stretch.count && stretch.offset == offset ? &stretch : nullptr;
}

// Reads the first waiting stretch without the lock. False if there is none.
bool ReadAhead::read_one(std::unique_lock<std::mutex>& lock) {
  const auto is_waiting = [](const auto& each) { return each->state == Stretch::State::kWaiting; };
  const auto found = std::find_if(stretches_.begin(), stretches_.end(), is_waiting);
  if (found == stretches_.end()) return false;
  const std::shared_ptr<Stretch> stretch = *found;
  stretch->state = Stretch::State::kReading;
  lock.unlock();
  try {
    read(*stretch);
  } catch (const std::exception&) {
    // The stretch stays empty. The reader then meets the failure itself, at its place.
  }
  lock.lock();
  stretch->state = Stretch::State::kDone;
  finished_.notify_all();
  return true;
}

void ReadAhead::read(Stretch& stretch) const {
  const std::optional<uint64_t> start = find_header(stretch.from, stretch.to);
  if (!start) return;
  RecordReader::Options options = options_;
  options.keyed = false;
  options.read_limit = stretch.to;
  // A false header may claim any length. The reader reads a record that is really so long.
  options.max_record_bytes = std::min(options.max_record_bytes, 4 * (stretch.to - stretch.from));
  TFRecordReader reader(std::make_unique<FileSource>(descriptor_, size_), options);
  reader.start_at(*start, 0);
  RecordScan scan = reader.scan(UINT64_MAX, {true, nullptr, 0}, stretch.to - *start);
  stretch.offset = *start;
  stretch.count = scan.damaged.empty() ? scan.records.size() : scan.damaged[0].index;
  stretch.records = std::move(scan.records);
}

std::optional<uint64_t> ReadAhead::find_header(uint64_t from, uint64_t to) const {
  FileSource source(descriptor_, size_);
  const Buffer buffer(kLongestSearchBytes + kRecordHeaderBytes);
  for (size_t step = kFirstSearchBytes; from < to;
       from += std::exchange(step, kLongestSearchBytes)) {
    source.seek(from);
    const size_t wanted = std::min<uint64_t>(step, to - from) + kRecordHeaderBytes - 1;
    const size_t got = source.read(buffer.data(), wanted);
    const uint8_t* header = first_header(buffer.data(), buffer.data() + got);
    if (header) return from + (header - buffer.data());
  }
  return std::nullopt;
}

AheadReader::AheadReader(int descriptor, uint64_t size, Options options)
    : TFRecordReader(std::make_unique<FileSource>(descriptor, size), options),
      descriptor_(descriptor),
      size_(size) {}

size_t AheadReader::read_ahead(uint64_t window) {
  const uint64_t mean = record_ ? offset_ / record_ : 0;
  const uint64_t span =
      std::max({window / kStretchesPerWindow, kRecordsPerStretch * mean, uint64_t{1}});
  const uint64_t planned_to = ahead_ ? ahead_->planned_to() : offset_ + buffered();
  // Records so large that few fit the window are read at full speed by one thread.
  if (ended_ || 4 * mean > window || planned_to >= std::min(offset_ + window - window / 4, size_))
    return 0;
  if (!ahead_) {
    // Its own descriptor, since a thread may still be reading when the file is closed.
    const int copy = fcntl(descriptor_, F_DUPFD_CLOEXEC, 0);
    if (copy < 0) return 0;
    ahead_ = std::make_shared<ReadAhead>(copy, size_, options_);
  }
  return ahead_->plan(offset_ + buffered(), offset_ + window, std::min(span, window / 2 + 1));
}

void AheadReader::stop_reading_ahead() {
  if (ahead_) ahead_->cancel();
  current_ = nullptr;
  ahead_.reset();
}

size_t AheadReader::at_hand() const {
  return current_ && current_->to > offset_ ? current_->to - offset_ : buffered();
}

void AheadReader::fill(RecordScan& scan, uint64_t count, RecordChoice choice, size_t max_bytes) {
  if (!choice.all) stop_reading_ahead();  // stretches load every record
  const uint64_t start = offset_;
  while (ahead_ && scan.passed < count && offset_ - start < max_bytes && !ended_) {
    if (!current_) current_ = ahead_->at(offset_);
    if (!current_) {
      catch_up();
      TFRecordReader::fill(scan, scan.passed + 1, choice, max_bytes);
      continue;
    }
    is_source_behind_ = true;
    at_ = end_;
    Stretch& stretch = *current_;
    while (stretch.next < stretch.count && scan.passed < count && offset_ - start < max_bytes) {
      const ByteString& item = stretch.records[stretch.next++];
      scan.records.push_back({item.bytes, item.owner, {options_.path, record_++}});
      if (options_.keyed) scan.keys.push_back(offset_);
      offset_ += item.bytes.size + kRecordFrameBytes;
      ++scan.passed;
    }
    stretch.offset = offset_;
    if (stretch.next == stretch.count) current_ = nullptr;
  }
  if (ahead_) return;
  catch_up();
  TFRecordReader::fill(scan, count, choice, max_bytes);
}

// Moves the reader's own source to the offset, past the records that came from stretches.
void AheadReader::catch_up() {
  if (std::exchange(is_source_behind_, false)) static_cast<FileSource&>(*source_).seek(offset_);
}

}  // namespace feedline

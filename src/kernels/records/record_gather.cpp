#include "records/record_gather.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <optional>
#include <system_error>

#include "base/crc32c.h"
#include "records/tfrecord.h"

namespace feedline {
namespace {

class OpenFile {
 public:
  explicit OpenFile(const std::string& path)
      : descriptor_(open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK)) {}
  OpenFile(const OpenFile&) = delete;
  ~OpenFile() {
    if (descriptor_ >= 0) close(descriptor_);
  }

  bool read(uint64_t offset, uint64_t size, uint8_t* to) const {
    FileSource source(descriptor_, offset + size);
    source.skip(offset);
    try {
      return source.read(to, size) == size;
    } catch (const std::system_error&) {
      return false;
    }
  }

  void append_stamp(std::vector<uint64_t>& stamps) const {
    struct stat status = {};
    if (fstat(descriptor_, &status)) status = {};
#ifdef __APPLE__
    const timespec time = status.st_mtimespec;
#else
    const timespec time = status.st_mtim;
#endif
    stamps.push_back(status.st_size);
    stamps.push_back(status.st_ino);
    stamps.push_back(static_cast<uint64_t>(time.tv_sec) * 1000000000 + time.tv_nsec);
  }

 private:
  int descriptor_;
};

bool is_sound_record(const uint8_t* frame, uint64_t size) {
  const uint64_t length = size - kRecordFrameBytes;
  const uint8_t* payload = frame + kRecordHeaderBytes;
  return is_record_header(frame) && load<uint64_t>(frame) == length &&
         masked_crc32c(payload, length) == load<uint32_t>(payload + length);
}

Buffer buffer_for(const std::vector<RecordPlace>& places) {
  size_t total = 0;
  for (const RecordPlace& place : places) {
    if (__builtin_add_overflow(total, place.size, &total)) throw std::bad_alloc();
  }
  return Buffer(total);
}

}  // namespace

ByteStrings gather_records(const std::vector<RecordPlace>& places, std::vector<size_t>& missed,
                           std::vector<uint64_t>& stamps) {
  const Buffer buffer = buffer_for(places);
  uint8_t* to = buffer.data();
  ByteStrings records;
  records.reserve(places.size());
  std::optional<OpenFile> file;
  const auto read = [&](const RecordPlace& place) {
    if (place.fetched) return copy_bytes(to, place.fetched, place.size), true;
    return file->read(place.offset, place.size, to);
  };
  for (const RecordPlace& place : places) {
    const auto& [origin, offset, size, fetched, starts_file] = place;
    if (starts_file) {
      if (file) file->append_stamp(stamps);
      file.emplace(*origin.path);
    }
    if (size >= kRecordFrameBytes && read(place) && is_sound_record(to, size)) {
      const View payload{to + kRecordHeaderBytes, size - kRecordFrameBytes};
      records.push_back({payload, buffer.header(), origin});
    } else {
      missed.push_back(records.size());
      records.push_back({{}, nullptr, origin});
    }
    to += size;
  }
  if (file) file->append_stamp(stamps);
  return records;
}

ByteStrings gather_ranges(int descriptor, const std::vector<RecordPlace>& places) {
  const Buffer buffer = buffer_for(places);
  uint8_t* to = buffer.data();
  ByteStrings ranges;
  ranges.reserve(places.size());
  for (const RecordPlace& place : places) {
    FileSource source(descriptor, place.offset + place.size);
    source.skip(place.offset);
    ranges.push_back({{to, source.read(to, place.size)}, buffer.header(), place.origin});
    to += place.size;
  }
  return ranges;
}

}  // namespace feedline

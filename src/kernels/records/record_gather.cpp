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

// Whether `bytes` is exactly one sound record for each of `payloads`, which then get their data.
bool split_records(View bytes, std::vector<View>& payloads) {
  for (View& payload : payloads) {
    if (bytes.size < kRecordFrameBytes || !is_record_header(bytes.data)) return false;
    const uint64_t length = load<uint64_t>(bytes.data);
    if (length > bytes.size - kRecordFrameBytes) return false;
    payload = {bytes.data + kRecordHeaderBytes, length};
    if (masked_crc32c(payload.data, length) != load<uint32_t>(payload.data + length)) return false;
    bytes = {bytes.data + length + kRecordFrameBytes, bytes.size - length - kRecordFrameBytes};
  }
  return !bytes.size;
}

Buffer buffer_for(const std::vector<RecordPlace>& places) {
  size_t total = 0;
  for (const RecordPlace& place : places) {
    if (__builtin_add_overflow(total, place.size, &total)) throw std::bad_alloc();
  }
  return Buffer(total);
}

}  // namespace

ByteStrings gather_records(const std::vector<RecordPlace>& places, size_t width,
                           std::vector<size_t>& missed, std::vector<uint64_t>& stamps) {
  const Buffer buffer = buffer_for(places);
  uint8_t* to = buffer.data();
  ByteStrings records;
  records.reserve(places.size() * width);
  std::vector<View> payloads(width);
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
    const bool is_sound = size && read(place) && split_records({to, size}, payloads);
    if (!is_sound) missed.push_back(&place - places.data());
    for (size_t i = 0; i < width; ++i) {
      const Origin own(origin.path, origin.record + i);
      records.push_back(is_sound ? ByteString{payloads[i], buffer.header(), own}
                                 : ByteString{{}, nullptr, own});
    }
    to += size;
  }
  if (file) file->append_stamp(stamps);
  return records;
}

ByteStrings gather_summed(const std::vector<RecordPlace>& places, const int64_t* crcs,
                          std::vector<size_t>& missed) {
  const Buffer buffer = buffer_for(places);
  uint8_t* to = buffer.data();
  ByteStrings strings;
  strings.reserve(places.size());
  std::optional<OpenFile> file;
  for (size_t i = 0; i < places.size(); ++i) {
    const RecordPlace& place = places[i];
    if (place.starts_file) file.reset();
    if (place.size && !file) file.emplace(*place.origin.path);
    if (place.size && file->read(place.offset, place.size, to) &&
        crc32c(to, place.size) == crcs[i]) {
      strings.push_back({{to, place.size}, buffer.header(), place.origin});
    } else {
      missed.push_back(i);
      strings.push_back({{}, nullptr, place.origin});
    }
    to += place.size;
  }
  return strings;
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

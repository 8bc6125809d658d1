// Reading records whose places are known.
#pragma once

#include <vector>

#include "base/byte_strings.h"

namespace feedline {

struct RecordPlace {
  Origin origin;
  uint64_t offset;
  uint64_t size;  // with the frame
  // The `size` bytes there, if they have been read already.
  const uint8_t* fetched = nullptr;
  // Set on the first of each file's places, unless they have been fetched.
  bool starts_file = false;
};

// Reads `width` records at each place, opening a file once for each run of places in it. Where
// sound records do not fill a place, or a file cannot be read, its strings are empty and its index
// is added to `missed`; a RecordReader can then say why. `stamps` gets each opened file's size,
// inode and mtime in nanoseconds, as they were after its run, or three zeros.
ByteStrings gather_records(const std::vector<RecordPlace>& places, size_t width,
                           std::vector<size_t>& missed, std::vector<uint64_t>& stamps);

// Like gather_records(), for bytes with no frame, whose CRC32C at place i must be crcs[i]. A place
// of no bytes is missed, and its file is not opened for it.
ByteStrings gather_summed(const std::vector<RecordPlace>& places, const int64_t* crcs,
                          std::vector<size_t>& missed);

// Reads the bytes at each place of one open file, whatever they are. A string is short if the file
// ends inside it. I/O failures throw std::system_error.
ByteStrings gather_ranges(int descriptor, const std::vector<RecordPlace>& places);

}  // namespace feedline

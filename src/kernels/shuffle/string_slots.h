// Numbered slots that each hold one byte string for a long time, as in a shuffle buffer.
#pragma once

#include <unordered_map>
#include <vector>

#include "base/byte_strings.h"

namespace feedline {

// Strings move in and out by reference, so they keep the buffers that they arrived in alive. Most
// leave soon. When the buffers take too much more memory than the strings that are left in them,
// those of the emptiest buffers are copied together.
class StringSlots {
 public:
  size_t size() const { return slots_.size(); }
  // The capacity of the buffers that the slots keep alive.
  size_t pinned_bytes() const { return pinned_bytes_; }

  // Puts each string in a new slot.
  void append(const ByteStrings& incoming);

  // For each i in turn, gives out what slot places[i] holds and puts incoming[i] there.
  ByteStrings exchange(const int64_t* places, const ByteStrings& incoming);

  // Gives out what these slots hold, and empties them.
  ByteStrings remove(const int64_t* places, size_t count);

 private:
  // A buffer that slots point into. Number 0 stands for none.
  struct Chunk {
    Buffer buffer;
    size_t strings = 0, bytes = 0;
    uint64_t given_in = 0;  // the last call whose result it was added to
    bool is_leaving = false;
  };
  struct Slot {
    View bytes;
    Origin origin;
  };

  void hold(size_t place, const ByteString& item);
  void give_out(size_t place, ByteStrings& outgoing);
  void let_go(size_t place);
  uint32_t chunk_of(Buffer::Header* owner);
  void prefetch_slot(const int64_t* places, size_t count) const;
  void compact_if_sparse();

  std::vector<Slot> slots_;
  std::vector<uint32_t> chunk_numbers_;  // by slot
  std::vector<Chunk> chunks_{1};
  std::vector<uint32_t> unused_numbers_;
  std::unordered_map<const Buffer::Header*, uint32_t> numbers_;
  uint32_t latest_ = 0;  // the chunk of the last string that came in
  size_t held_bytes_ = 0, pinned_bytes_ = 0;
  uint64_t calls_ = 0;
};

}  // namespace feedline

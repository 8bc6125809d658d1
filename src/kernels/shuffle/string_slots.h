// Numbered slots that each hold one byte string for a long time, as in a shuffle buffer.
#pragma once

#include <vector>

#include "base/byte_strings.h"

namespace feedline {

// A string that shares its buffer with others is copied in, or it would pin them all. One that
// fills most of its buffer moves in and out by reference.
class StringSlots {
 public:
  size_t size() const { return slots_.size(); }

  // Puts each string in a new slot.
  void append(const ByteStrings& incoming);

  // For each i in turn, gives out what slot places[i] holds and puts incoming[i] there.
  ByteStrings exchange(const int64_t* places, const ByteStrings& incoming);

  // Gives out what these slots hold, and empties them.
  ByteStrings remove(const int64_t* places, size_t count);

 private:
  struct Slot {
    Buffer buffer;
    View bytes;
    Origin origin;

    void hold(const ByteString& item);
    ByteString held() const { return {bytes, buffer.header(), origin}; }
  };

  // Asks the cache for what lies a few steps down these places.
  void prefetch_slots(const int64_t* places, size_t count) const;

  std::vector<Slot> slots_;
};

}  // namespace feedline

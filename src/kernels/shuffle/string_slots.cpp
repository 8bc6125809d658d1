#include "shuffle/string_slots.h"

#include <algorithm>

namespace feedline {
namespace {

// From this size on, a reference costs less than a copy.
constexpr size_t kLargeString = 16 << 10;
constexpr size_t kOutputChunk = 256 << 10;
// How many steps ahead a slot's bytes are asked for. The slot itself is asked for twice as early.
constexpr size_t kPrefetchSteps = 4;

}  // namespace

void StringSlots::Slot::hold(const ByteString& item) {
  const size_t size = item.bytes.size;
  origin = item.origin;
  if (size >= kLargeString && item.owner->capacity <= size + size / 4) {
    buffer = Buffer::share(item.owner);
    bytes = item.bytes;
    return;
  }
  // Some room to spare saves an allocation for most strings of similar size.
  if (buffer.capacity() < size || buffer.capacity() > 4 * size + 256 || !buffer.unique()) {
    buffer = Buffer(size + std::min<size_t>(size / 16, 256));
  }
  copy_bytes(buffer.data(), item.bytes.data, size);
  bytes = {buffer.data(), size};
}

FEEDLINE_INLINE void StringSlots::prefetch_slots(const int64_t* places, size_t count) const {
  if (count <= 2 * kPrefetchSteps) return;
  prefetch(&slots_[places[2 * kPrefetchSteps]], sizeof(Slot));
  const Slot& soon = slots_[places[kPrefetchSteps]];
  prefetch(soon.buffer.header(), std::min<size_t>(soon.bytes.size + 64, 2048));
}

void StringSlots::append(const ByteStrings& incoming) {
  for (const ByteString& item : incoming) slots_.emplace_back().hold(item);
}

ByteStrings StringSlots::exchange(const int64_t* places, const ByteStrings& incoming) {
  const size_t count = incoming.size();
  ByteStrings outgoing;
  outgoing.reserve(count);
  Buffer chunk;
  size_t used = 0;
  for (size_t i = 0; i < count; ++i) {
    prefetch_slots(places + i, count - i);
    Slot& slot = slots_[places[i]];
    const size_t size = slot.bytes.size;
    if (size >= kLargeString) {
      outgoing.push_back(slot.held());
    } else {
      if (!chunk.header() || used + size > chunk.capacity()) {
        chunk = Buffer(std::min(kOutputChunk, size * (count - i) + size / 2));
        used = 0;
      }
      copy_bytes(chunk.data() + used, slot.bytes.data, size);
      outgoing.push_back({{chunk.data() + used, size}, chunk.header(), slot.origin});
      used += size;
    }
    slot.hold(incoming[i]);
  }
  return outgoing;
}

ByteStrings StringSlots::remove(const int64_t* places, size_t count) {
  ByteStrings outgoing;
  outgoing.reserve(count);
  for (size_t i = 0; i < count; ++i) {
    prefetch_slots(places + i, count - i);
    Slot& slot = slots_[places[i]];
    outgoing.push_back(slot.held());
    slot = Slot();
  }
  return outgoing;
}

}  // namespace feedline

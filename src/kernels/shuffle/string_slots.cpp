#include "shuffle/string_slots.h"

#include <algorithm>

namespace feedline {
namespace {

// A string this long gets a buffer of its own when it is copied.
constexpr size_t kLargeString = 16 << 10;
constexpr size_t kChunkBytes = 256 << 10;
// The buffers may exceed their strings by a quarter, and by twice as much as the strings take, up
// to this. A small shuffle buffer then copies few of its strings.
constexpr size_t kMostExtraSlack = 16 << 20;
constexpr size_t kPrefetchSteps = 8;

}  // namespace

uint32_t StringSlots::chunk_of(Buffer::Header* owner) {
  if (!owner) return 0;
  if (const auto known = numbers_.find(owner); known != numbers_.end()) return known->second;
  if (unused_numbers_.empty()) {
    chunks_.emplace_back();
    unused_numbers_.push_back(chunks_.size() - 1);
  }
  const uint32_t number = numbers_[owner] = unused_numbers_.back();
  unused_numbers_.pop_back();
  chunks_[number] = {Buffer::share(owner)};
  pinned_bytes_ += owner->capacity;
  return number;
}

FEEDLINE_INLINE void StringSlots::hold(size_t place, const ByteString& item) {
  if (chunks_[latest_].buffer.header() != item.owner || !item.owner) latest_ = chunk_of(item.owner);
  slots_[place] = {item.bytes, item.origin};
  chunk_numbers_[place] = latest_;
  ++chunks_[latest_].strings;
  chunks_[latest_].bytes += item.bytes.size;
  held_bytes_ += item.bytes.size;
}

FEEDLINE_INLINE void StringSlots::let_go(size_t place) {
  const uint32_t number = std::exchange(chunk_numbers_[place], 0);
  const size_t size = std::exchange(slots_[place].bytes, {}).size;
  Chunk& chunk = chunks_[number];
  held_bytes_ -= size;
  chunk.bytes -= size;
  if (--chunk.strings || !number) return;
  pinned_bytes_ -= chunk.buffer.capacity();
  numbers_.erase(chunk.buffer.header());
  chunk = {};
  unused_numbers_.push_back(number);
}

FEEDLINE_INLINE void StringSlots::give_out(size_t place, ByteStrings& outgoing) {
  Chunk& chunk = chunks_[chunk_numbers_[place]];
  if (std::exchange(chunk.given_in, calls_) != calls_) outgoing.keep_alive(chunk.buffer.header());
  outgoing.push_kept({slots_[place].bytes, chunk.buffer.header(), slots_[place].origin});
  let_go(place);
}

FEEDLINE_INLINE void StringSlots::prefetch_slot(const int64_t* places, size_t count) const {
  if (count <= kPrefetchSteps) return;
  __builtin_prefetch(&slots_[places[kPrefetchSteps]]);
  __builtin_prefetch(&chunk_numbers_[places[kPrefetchSteps]]);
}

void StringSlots::append(const ByteStrings& incoming) {
  const std::optional<ByteStrings> copy = incoming.copy_if_sparse();
  for (const ByteString& item : copy ? *copy : incoming) {
    slots_.emplace_back();
    chunk_numbers_.push_back(0);
    hold(slots_.size() - 1, item);
  }
  compact_if_sparse();
}

ByteStrings StringSlots::exchange(const int64_t* places, const ByteStrings& given) {
  const std::optional<ByteStrings> copy = given.copy_if_sparse();
  const ByteStrings& incoming = copy ? *copy : given;
  const size_t count = incoming.size();
  ByteStrings outgoing;
  outgoing.reserve(count);
  ++calls_;
  for (size_t i = 0; i < count; ++i) {
    prefetch_slot(places + i, count - i);
    give_out(places[i], outgoing);
    hold(places[i], incoming[i]);
  }
  compact_if_sparse();
  return outgoing;
}

ByteStrings StringSlots::remove(const int64_t* places, size_t count) {
  ByteStrings outgoing;
  outgoing.reserve(count);
  ++calls_;
  for (size_t i = 0; i < count; ++i) {
    prefetch_slot(places + i, count - i);
    give_out(places[i], outgoing);
  }
  return outgoing;
}

void StringSlots::compact_if_sparse() {
  // The slots' own size counts, so that tiny strings do not cost a pass over the slots each time.
  const size_t own_bytes = held_bytes_ + size() * sizeof(Slot);
  const size_t slack = own_bytes / 4 + std::min(2 * own_bytes, kMostExtraSlack) + 2 * kChunkBytes;
  if (pinned_bytes_ <= held_bytes_ + slack) return;

  std::vector<std::pair<float, uint32_t>> by_use;
  for (const auto& [owner, number] : numbers_) {
    by_use.emplace_back(chunks_[number].bytes / (owner->capacity + 1.0f), number);
  }
  std::sort(by_use.begin(), by_use.end());
  size_t excess = pinned_bytes_ - held_bytes_ - slack + slack / 4;
  for (size_t i = 0; excess && i < by_use.size(); ++i) {
    Chunk& chunk = chunks_[by_use[i].second];
    chunk.is_leaving = true;
    excess -=
        std::min(excess, chunk.buffer.capacity() - std::min(chunk.bytes, chunk.buffer.capacity()));
  }
  std::vector<size_t> leaving;
  for (size_t place = 0; place < size(); ++place) {
    if (chunks_[chunk_numbers_[place]].is_leaving) leaving.push_back(place);
  }

  Buffer shared;
  size_t used = 0;
  for (size_t i = 0; i < leaving.size(); ++i) {
    if (i + 4 < leaving.size()) {
      const View soon = slots_[leaving[i + 4]].bytes;
      prefetch(soon.data, std::min<size_t>(soon.size, 2048));
    }
    const Slot slot = slots_[leaving[i]];
    const size_t size = slot.bytes.size;
    const bool is_large = size >= kLargeString;
    if (!is_large && (!shared.header() || used + size > shared.capacity())) {
      shared = Buffer(kChunkBytes);
      used = 0;
    }
    const Buffer own = is_large ? Buffer(size) : Buffer();
    uint8_t* to = is_large ? own.data() : shared.data() + std::exchange(used, used + size);
    copy_bytes(to, slot.bytes.data, size);
    let_go(leaving[i]);
    hold(leaving[i], {{to, size}, (is_large ? own : shared).header(), slot.origin});
  }
}

}  // namespace feedline

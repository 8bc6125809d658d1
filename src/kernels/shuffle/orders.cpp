#include "shuffle/orders.h"

#include <algorithm>
#include <numeric>
#include <utility>
#include <vector>

#include "base/random.h"

namespace feedline {
namespace {

// A Feistel network mixes very short halves unevenly, so up to this length a table is shuffled.
constexpr uint64_t kLongestTable = 1024;
constexpr int kRoundPairs = 3;

void permute_by_table(uint64_t key, uint64_t length, const int64_t* places, int64_t* items,
                      size_t count) {
  int64_t slots[kLongestTable], order[kLongestTable];
  std::iota(slots, slots + length, 0);
  drain_slots(key, 0, slots, length, order, length);
  for (size_t i = 0; i < count; ++i) items[i] = order[places[i]];
}

}  // namespace

void permute(uint64_t key, uint64_t length, const int64_t* places, int64_t* items, size_t count) {
  if (length <= kLongestTable) return permute_by_table(key, length, places, items, count);
  const int bits = 64 - __builtin_clzll(length - 1), low_bits = bits / 2;
  const uint64_t low_mask = (uint64_t{1} << low_bits) - 1;
  const uint64_t high_mask = (uint64_t{1} << (bits - low_bits)) - 1;
  uint64_t keys[2 * kRoundPairs];
  for (int round = 0; round < 2 * kRoundPairs; ++round) keys[round] = random_at(key, round);

  // The network permutes [0, 2^bits), and is applied again to whatever lands outside the length.
  // Whole passes, rather than a loop for each item, leave the CPU no branch to mispredict.
  std::copy(places, places + count, items);
  std::vector<size_t> outside(count);
  std::iota(outside.begin(), outside.end(), 0);
  while (count) {
    for (size_t i = 0, end = std::exchange(count, 0); i < end; ++i) {
      const size_t at = outside[i];
      uint64_t low = items[at] & low_mask, high = items[at] >> low_bits;
      for (int pair = 0; pair < kRoundPairs; ++pair) {
        high ^= random_at(keys[2 * pair], low) & high_mask;
        low ^= random_at(keys[2 * pair + 1], high) & low_mask;
      }
      const uint64_t item = high << low_bits | low;
      items[at] = item;
      outside[count] = at;
      count += item >= length;
    }
  }
}

void choose_slots(uint64_t key, uint64_t step, const int64_t* slots, size_t size, int64_t* chosen,
                  size_t count) {
  for (size_t i = 0; i < count; ++i) chosen[i] = slots[random_below(key, step + i, size)];
}

void drain_slots(uint64_t key, uint64_t step, int64_t* slots, size_t size, int64_t* chosen,
                 size_t count) {
  constexpr size_t kAhead = 16;
  for (size_t i = 0; i < count; ++i, --size) {
    if (size > kAhead) {
      __builtin_prefetch(slots + random_below(key, step + i + kAhead, size - kAhead));
    }
    int64_t& slot = slots[random_below(key, step + i, size)];
    chosen[i] = slot;
    slot = slots[size - 1];
  }
}

void find_held_inputs(uint64_t key, uint64_t steps, int64_t* held, size_t size) {
  for (size_t slot = 0; slot < size; ++slot) held[slot] = slot;
  std::vector<bool> seen(size);
  for (size_t unseen = size; steps && unseen;) {
    const size_t slot = random_below(key, --steps, size);
    if (seen[slot]) continue;
    seen[slot] = true;
    held[slot] = size + steps;
    --unseen;
  }
}

int64_t find_oldest_held_input(uint64_t key, uint64_t steps, size_t size) {
  std::vector<uint8_t> is_unseen(size, 1);
  size_t unseen = size;
  while (steps && unseen) unseen -= std::exchange(is_unseen[random_below(key, --steps, size)], 0);
  if (!unseen) return size + steps;
  return std::find(is_unseen.begin(), is_unseen.end(), 1) - is_unseen.begin();
}

void weave(const int64_t* starts, size_t parts, size_t turn_length, size_t used, int64_t* order,
           size_t count) {
  std::vector<int64_t> next(starts, starts + parts);
  for (size_t i = 0, part = 0; i < count; ++i) {
    order[i] = next[part]++;
    if (++used < turn_length) continue;
    used = 0;
    if (++part == parts) part = 0;
  }
}

}  // namespace feedline

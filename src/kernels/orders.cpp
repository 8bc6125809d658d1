#include "orders.h"

#include <algorithm>
#include <utility>
#include <vector>

#include "random.h"

namespace feedline {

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

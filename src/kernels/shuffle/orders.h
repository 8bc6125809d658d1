// The orders in which a shuffle buffer, a permutation and a round robin give out their items.
#pragma once

#include "base/bytes.h"

namespace feedline {

// Step t of a full buffer chooses slot random_below(key, t, size), which is then refilled.
// Writes slots[chosen] for `count` steps from `step` on.
void choose_slots(uint64_t key, uint64_t step, const int64_t* slots, size_t size, int64_t* chosen,
                  size_t count);

// The same once the input has ended: the last slot moves into the chosen one, and size shrinks.
void drain_slots(uint64_t key, uint64_t step, int64_t* slots, size_t size, int64_t* chosen,
                 size_t count);

// Writes the index of the input that each slot of a full buffer holds after `steps` steps, by
// walking the random numbers back until each slot has been seen.
void find_held_inputs(uint64_t key, uint64_t steps, int64_t* held, size_t size);

// The least of those indices, found several times as fast.
int64_t find_oldest_held_input(uint64_t key, uint64_t steps, size_t size);

// Writes the items that a random permutation of [0, length) has at these places. It takes no memory
// that grows with `length`.
void permute(uint64_t key, uint64_t length, const int64_t* places, int64_t* items, size_t count);

// `parts` lists lie one after another, from `starts`. Writes the indices of `count` items taken
// from them in turns of `turn_length`; the first turn is `used` items shorter.
void weave(const int64_t* starts, size_t parts, size_t turn_length, size_t used, int64_t* order,
           size_t count);

}  // namespace feedline

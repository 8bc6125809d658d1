// Random numbers, and the orders of shuffles and round robins.
#include "shuffle/orders.h"

#include <nanobind/stl/vector.h>

#include "base/random.h"
#include "python/support.h"

namespace feedline::python {
namespace {

constexpr size_t kStepsWorthReleasing = 1 << 14;

nb::object random_at_each(uint64_t key, nb::handle position_array) {
  const Indices positions(position_array);
  nb::object numbers =
      new_array(builtin_dtype(NPY_UINT64), {static_cast<npy_intp>(positions.size)});
  uint64_t* to = data_of<uint64_t>(numbers);
  for (size_t i = 0; i < positions.size; ++i) to[i] = random_at(key, positions.data[i]);
  return numbers;
}

nb::object permuted(uint64_t key, int64_t length, nb::handle place_array) {
  if (length < 0) throw nb::value_error("the length is negative");
  const Indices places(place_array, length);
  nb::object items = new_indices(places.size);
  const ReleaseGil released(places.size >= kStepsWorthReleasing);
  permute(key, length, places.data, data_of<int64_t>(items), places.size);
  return items;
}

nb::object choose(uint64_t key, uint64_t step, nb::handle slot_array, size_t count) {
  const Indices slots(slot_array);
  if (!slots.size) throw nb::value_error("there are no slots");
  nb::object chosen = new_indices(count);
  const ReleaseGil released(count >= kStepsWorthReleasing);
  choose_slots(key, step, slots.data, slots.size, data_of<int64_t>(chosen), count);
  return chosen;
}

nb::object drain(uint64_t key, uint64_t step, nb::handle slot_array, size_t count) {
  const Indices slots(slot_array);
  if (count > slots.size) throw nb::value_error("there are too few slots");
  nb::object chosen = new_indices(count);
  const ReleaseGil released(count >= kStepsWorthReleasing);
  drain_slots(key, step, slots.data, slots.size, data_of<int64_t>(chosen), count);
  return chosen;
}

nb::object held_inputs(uint64_t key, uint64_t steps, size_t size) {
  nb::object held = new_indices(size);
  const ReleaseGil released(size >= kStepsWorthReleasing);
  find_held_inputs(key, steps, data_of<int64_t>(held), size);
  return held;
}

int64_t oldest_held_input(uint64_t key, uint64_t steps, size_t size) {
  const ReleaseGil released(size >= kStepsWorthReleasing);
  return find_oldest_held_input(key, steps, size);
}

nb::object weave_order(const std::vector<int64_t>& counts, size_t turn_length, size_t used) {
  std::vector<int64_t> starts;
  size_t total = 0;
  for (const int64_t count : counts) starts.push_back(std::exchange(total, total + count));
  nb::object order = new_indices(total);
  weave(starts.data(), starts.size(), turn_length, used, data_of<int64_t>(order), total);
  return order;
}

}  // namespace

void bind_orders(nb::module_& module) {
  module.def("random_at", [](uint64_t key, uint64_t position) { return random_at(key, position); });
  module.def("random_at_each", random_at_each);
  module.def("permute", permuted);
  module.def("choose_slots", choose);
  module.def("drain_slots", drain);
  module.def("held_inputs", held_inputs);
  module.def("oldest_held_input", oldest_held_input);
  module.def("weave_order", weave_order);
}

}  // namespace feedline::python

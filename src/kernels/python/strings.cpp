// ByteStrings and StringSlots.
#include <nanobind/stl/vector.h>

#include <algorithm>
#include <charconv>
#include <unordered_map>

#include "base/utf8.h"
#include "python/support.h"
#include "shuffle/string_slots.h"

namespace feedline::python {
namespace {

// Slots take strings by reference, so only very many of them are much work.
constexpr size_t kStringsWorthReleasing = 1 << 11;

ByteStrings slice(const ByteStrings& strings, size_t start, size_t stop) {
  if (start > stop || stop > strings.size()) throw nb::index_error("the slice is out of range");
  ByteStrings part;
  part.reserve(stop - start);
  part.extend(stop - start, [&](size_t i) -> auto& { return strings[start + i]; });
  return part;
}

ByteStrings take(const ByteStrings& strings, nb::handle index_array) {
  const Indices indices(index_array, strings.size());
  ByteStrings taken;
  taken.reserve(indices.size);
  taken.extend(indices.size, [&](size_t i) -> auto& { return strings[indices.data[i]]; });
  return taken;
}

ByteStrings join(const std::vector<const ByteStrings*>& parts) {
  size_t count = 0;
  for (const ByteStrings* part : parts) count += part->size();
  ByteStrings joined;
  joined.reserve(count);
  for (const ByteStrings* part : parts) {
    joined.extend(part->size(), [&](size_t i) -> auto& { return (*part)[i]; });
  }
  return joined;
}

nb::object compacted(nb::handle self) {
  std::optional<ByteStrings> copy = nb::cast<const ByteStrings&>(self).copy_if_sparse();
  return copy ? nb::cast(std::move(*copy)) : nb::borrow(self);
}

ByteStrings blank() {
  ByteStrings strings;
  strings.push_back({});
  return strings;
}

nb::object to_array(const ByteStrings& strings) {
  std::vector<View> views;
  views.reserve(strings.size());
  for (const ByteString& item : strings) views.push_back(item.bytes);
  BytesMaker maker;
  nb::object array = maker.make_array(views.data(), {static_cast<npy_intp>(views.size())});
  maker.finish();
  return array;
}

nb::object origin(const ByteStrings& strings, size_t index) {
  if (index >= strings.size()) throw nb::index_error("the index is out of range");
  const Origin& origin = strings[index].origin;
  if (!origin.path) return nb::none();
  return nb::make_tuple(nb::bytes(origin.path->data(), origin.path->size()),
                        uint64_t{origin.record}, origin.is_line != 0);
}

nb::object find_invalid_utf8(const ByteStrings& strings) {
  for (size_t index = 0; index < strings.size(); ++index) {
    if (!is_utf8(strings[index].bytes.text())) return nb::int_(index);
  }
  return nb::none();
}

ByteStrings numbered(nb::bytes prefix, nb::handle number_array) {
  constexpr size_t kMostDigits = 20;
  const Indices numbers(number_array);
  const Buffer buffer(checked_product(numbers.size, prefix.size() + kMostDigits));
  char* to = buffer.data<char>();
  ByteStrings strings;
  strings.reserve(numbers.size);
  for (size_t i = 0; i < numbers.size; ++i) {
    char* digits = std::copy_n(prefix.c_str(), prefix.size(), to);
    char* end = std::to_chars(digits, digits + kMostDigits, numbers.data[i]).ptr;
    const View bytes{reinterpret_cast<uint8_t*>(to), static_cast<size_t>(end - to)};
    strings.push_back({bytes, buffer.header(), {}});
    to = end;
  }
  return strings;
}

// Copies bytes objects, which are these records of the file at `path`.
ByteStrings of_records(nb::tuple records, nb::bytes path, nb::handle number_array) {
  const std::vector<View> views = views_of(records);
  const Indices numbers(number_array);
  if (numbers.size != views.size()) throw nb::value_error("each record needs one number");
  size_t total = 0;
  for (const View& view : views) total += view.size;
  const std::string* file = intern(path);
  const ReleaseGil released(total >= kBytesWorthReleasing);
  const Buffer buffer(total);
  uint8_t* to = buffer.data();
  ByteStrings strings;
  strings.reserve(views.size());
  for (size_t i = 0; i < views.size(); to += views[i++].size) {
    copy_bytes(to, views[i].data, views[i].size);
    strings.push_back({{to, views[i].size}, buffer.header(), Origin(file, numbers.data[i])});
  }
  return strings;
}

// One string for each list of numbers, with its bytes. List i is values[splits[i]:splits[i + 1]].
ByteStrings of_lists(nb::handle values, nb::handle split_array, size_t step_bytes) {
  const BorrowedBytes borrowed(values);
  const View all = borrowed.view();
  if (!step_bytes) throw nb::value_error("a step needs some bytes");
  const Indices splits(split_array, all.size / step_bytes + 1);
  if (!splits.size || !std::is_sorted(splits.data, splits.data + splits.size)) {
    throw nb::value_error("splits must not fall");
  }
  const ReleaseGil released(all.size >= kBytesWorthReleasing);
  const Buffer buffer(all.size);
  copy_bytes(buffer.data(), all.data, all.size);
  ByteStrings strings;
  strings.reserve(splits.size - 1);
  for (size_t i = 0; i + 1 < splits.size; ++i) {
    const size_t start = splits.data[i] * step_bytes, stop = splits.data[i + 1] * step_bytes;
    strings.push_back({{buffer.data() + start, stop - start}, buffer.header(), {}});
  }
  return strings;
}

// The inverse of of_lists(): all the bytes, end to end, and the splits.
nb::object to_lists(const ByteStrings& strings, size_t step_bytes) {
  if (!step_bytes) throw nb::value_error("a step needs some bytes");
  nb::object data = new_array(builtin_dtype(NPY_UINT8), {npy_intp(strings.total_bytes())});
  nb::object splits = new_indices(strings.size() + 1);
  uint8_t* const to = data_of(data);
  int64_t* split = data_of<int64_t>(splits);
  {
    const ReleaseGil released(strings.total_bytes() >= kBytesWorthReleasing);
    size_t at = *split++ = 0;
    for (const ByteString& item : strings) {
      copy_bytes(to + at, item.bytes.data, item.bytes.size);
      *split++ = (at += item.bytes.size) / step_bytes;
    }
  }
  return nb::make_tuple(data, splits);
}

// For each string: its size, its file's place in the list or -1, its record, and its `is_line`.
constexpr size_t kFacts = 4;

nb::object flatten(const ByteStrings& strings) {
  nb::object data = new_array(builtin_dtype(NPY_UINT8), {npy_intp(strings.total_bytes())});
  nb::object facts = new_indices(kFacts * strings.size());
  nb::list paths;
  std::unordered_map<const std::string*, int64_t> places{{nullptr, -1}};
  uint8_t* to = data_of(data);
  int64_t* fact = data_of<int64_t>(facts);
  for (const auto& [bytes, owner, origin] : strings) {
    const auto [place, is_new] = places.try_emplace(origin.path, places.size() - 1);
    if (is_new) paths.append(nb::bytes(origin.path->data(), origin.path->size()));
    copy_bytes(std::exchange(to, to + bytes.size), bytes.data, bytes.size);
    *fact++ = bytes.size;
    *fact++ = place->second;
    *fact++ = origin.record;
    *fact++ = origin.is_line;
  }
  return nb::make_tuple(data, facts, paths);
}

ByteStrings unflatten(nb::handle data, nb::handle fact_array, nb::list path_list) {
  const BorrowedBytes borrowed(data);
  const Indices facts(fact_array);
  std::vector<const std::string*> paths{nullptr};
  for (nb::handle path : path_list) paths.push_back(intern(nb::cast<nb::bytes>(path)));
  size_t left = borrowed.view().size;
  const Buffer buffer(left);
  uint8_t* at = buffer.data();
  copy_bytes(at, borrowed.view().data, left);
  ByteStrings strings;
  strings.reserve(facts.size / kFacts);
  for (size_t i = 0; i + kFacts <= facts.size; i += kFacts) {
    const size_t size = facts.data[i], path = size_t(facts.data[i + 1]) + 1;
    if (size > left || path >= paths.size()) throw nb::value_error("the facts do not fit the data");
    const Origin origin(paths[path], facts.data[i + 2], facts.data[i + 3]);
    strings.push_back({{std::exchange(at, at + size), size}, buffer.header(), origin});
    left -= size;
  }
  return strings;
}

void append(StringSlots& slots, const ByteStrings& incoming) {
  const ReleaseGil released(incoming.size() >= kStringsWorthReleasing);
  slots.append(incoming);
}

ByteStrings exchange(StringSlots& slots, nb::handle place_array, const ByteStrings& incoming) {
  const Indices places(place_array, slots.size());
  if (places.size != incoming.size()) throw nb::value_error("each string needs one place");
  const ReleaseGil released(places.size >= kStringsWorthReleasing);
  return slots.exchange(places.data, incoming);
}

ByteStrings remove(StringSlots& slots, nb::handle place_array) {
  const Indices places(place_array, slots.size());
  return slots.remove(places.data, places.size);
}

}  // namespace

void bind_strings(nb::module_& module) {
  nb::class_<ByteStrings>(module, "ByteStrings")
      .def("__len__", &ByteStrings::size)
      .def_prop_ro("nbytes", &ByteStrings::total_bytes)
      .def("slice", slice)
      .def("take", take)
      .def_static("join", join)
      .def_static("blank", blank)
      .def_static("numbered", numbered)
      .def_static("of_records", of_records)
      .def_static("of_lists", of_lists)
      .def("to_lists", to_lists)
      .def("find_invalid_utf8", find_invalid_utf8)
      .def("compacted", compacted)
      .def("to_array", to_array)
      .def("origin", origin)
      .def("flatten", flatten);
  module.def("unflatten_strings", unflatten);
  nb::class_<StringSlots>(module, "StringSlots")
      .def(nb::init<>())
      .def_prop_ro("pinned_bytes", &StringSlots::pinned_bytes)
      .def("append", append)
      .def("exchange", exchange)
      .def("remove", remove);
}

}  // namespace feedline::python

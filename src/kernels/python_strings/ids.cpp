// Strings to ids: hash buckets, vocabularies and crosses.
#include <nanobind/stl/pair.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include <algorithm>
#include <deque>

#include "python/support.h"
#include "strings/crosses.h"
#include "strings/ids.h"

namespace feedline::python {
namespace {

// A string costs about as much as copying so many bytes, besides its own.
constexpr size_t kBytesPerString = 32;

// The bytes of an item of a tuple, which live as long as it does.
View view_of_text(nb::handle text) {
  if (PyBytes_Check(text.ptr())) return view_of_bytes(text);
  if (!PyUnicode_Check(text.ptr())) {
    const nb::str message = nb::str("expected bytes or str, not {}");
    throw nb::type_error(message.format(text.type().attr("__name__")).c_str());
  }
  Py_ssize_t size;
  const char* utf8 = PyUnicode_AsUTF8AndSize(text.ptr(), &size);
  if (!utf8) throw nb::python_error();
  return view_of({utf8, static_cast<size_t>(size)});
}

void make_table(WordTable* table, nb::tuple words) {
  const std::vector<View> views = views_of(words);
  const ReleaseGil released(kBytesPerString * views.size() >= kBytesWorthReleasing);
  new (table) WordTable(views);
}

// Strings, table or None, buckets, the id of an unknown word, and the array to write.
using Task = std::tuple<nb::object, nb::object, uint64_t, int64_t, nb::object>;

void write_all_ids(const std::vector<Task>& given) {
  std::vector<IdTask> tasks;
  std::deque<ByteStrings> borrowed;
  size_t work = 0;
  for (const auto& [texts, table, buckets, otherwise, out] : given) {
    const bool are_spans = nb::isinstance<ByteStrings>(texts);
    ByteStrings& strings = are_spans ? nb::cast<ByteStrings&>(texts) : borrowed.emplace_back();
    if (!are_spans) {
      strings.reserve(nb::len(texts));
      for (nb::handle text : nb::cast<nb::tuple>(texts))
        strings.push_kept({view_of_text(text), nullptr, {}});
    }
    const Indices ids(out);
    if (ids.size != strings.size()) throw nb::value_error("each string needs one id");
    const WordTable* words = table.is_none() ? nullptr : &nb::cast<const WordTable&>(table);
    tasks.push_back({&strings, words, Buckets(buckets), otherwise, ids.data});
    work += strings.total_bytes() + kBytesPerString * strings.size();
  }
  const ReleaseGil released(work >= kBytesWorthReleasing);
  write_ids(tasks);
}

nb::object cross(const std::vector<std::pair<nb::object, nb::object>>& lists, size_t rows,
                 uint64_t key, uint64_t buckets) {
  if (!buckets) throw nb::value_error("a cross needs a bucket");
  std::vector<CrossedColumn> columns;
  for (const auto& [value_array, split_array] : lists) {
    const Indices values(value_array), splits(split_array, values.size + 1);
    if (splits.size != rows + 1 || !std::is_sorted(splits.data, splits.data + splits.size)) {
      throw nb::value_error("the row splits do not fit the values");
    }
    columns.push_back({values.data, splits.data});
  }
  nb::object split_array = new_indices(rows + 1);
  int64_t* const splits = data_of<int64_t>(split_array);
  count_crosses(columns, rows, splits);
  nb::object ids = new_indices(splits[rows]);
  {
    const ReleaseGil released(kBytesPerString * splits[rows] >= kBytesWorthReleasing);
    write_crosses(columns, rows, splits, key, Buckets(buckets), data_of<int64_t>(ids));
  }
  return nb::make_tuple(ids, split_array);
}

}  // namespace

void bind_ids(nb::module_& module) {
  module.def("write_ids", write_all_ids);
  module.def("new_indices", new_indices);
  module.def("cross_hashes", cross);
  nb::class_<WordTable>(module, "WordTable").def("__init__", make_table);
}

}  // namespace feedline::python

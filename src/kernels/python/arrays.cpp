// Gathers and joins of NumPy arrays. Unlike NumPy's own, they fill recycled memory, and release
// the GIL only when that pays.
#include <algorithm>

#include <nanobind/stl/vector.h>

#include "base/rows.h"
#include "python/support.h"

namespace feedline::python {
namespace {

// A contiguous array of at least one axis.
struct Table {
  explicit Table(nb::handle handle) : array(as_array(handle)) {
    if (!PyArray_Check(handle.ptr()) || !PyArray_IS_C_CONTIGUOUS(array) || !PyArray_NDIM(array) ||
        (PyDataType_REFCHK(PyArray_DESCR(array)) && !holds_objects())) {
      throw nb::type_error("expected a contiguous array with a leading axis");
    }
    data = data_of(handle);
    rows = PyArray_DIM(array, 0);
    row_bytes = PyArray_ITEMSIZE(array);
    for (int axis = 1; axis < PyArray_NDIM(array); ++axis) row_bytes *= PyArray_DIM(array, axis);
  }

  bool holds_objects() const { return PyArray_TYPE(array) == NPY_OBJECT; }

  bool has_rows_like(const Table& other) const {
    return PyArray_EquivTypes(PyArray_DESCR(array), PyArray_DESCR(other.array)) &&
           std::equal(PyArray_DIMS(array) + 1, PyArray_DIMS(array) + PyArray_NDIM(array),
                      PyArray_DIMS(other.array) + 1,
                      PyArray_DIMS(other.array) + PyArray_NDIM(other.array));
  }

  nb::object new_rows(size_t count) const {
    Shape shape(PyArray_DIMS(array), PyArray_DIMS(array) + PyArray_NDIM(array));
    shape[0] = count;
    return new_array(PyArray_DESCR(array), shape);
  }

  // `out`, if it is not None.
  nb::object rows_in(nb::handle out, size_t count) const {
    if (out.is_none()) return new_rows(count);
    const Table given(out);
    if (!has_rows_like(given) || given.rows != count || holds_objects() ||
        !PyArray_ISWRITEABLE(given.array)) {
      throw nb::value_error("the rows do not fit `out`");
    }
    return nb::borrow(out);
  }

  bool worth_releasing(size_t count) const {
    return !holds_objects() && count * row_bytes >= kBytesWorthReleasing;
  }

  // After a bytewise copy of objects, each has one more owner.
  void add_references() const {
    if (holds_objects()) PyArray_INCREF(array);
  }

  PyArrayObject* array;
  uint8_t* data;
  size_t rows, row_bytes;
};

nb::object take(nb::handle array, nb::handle index_array, nb::handle out) {
  const Table table(array);
  const Indices indices(index_array, table.rows);
  nb::object taken = table.rows_in(out, indices.size);
  {
    const ReleaseGil released(table.worth_releasing(indices.size));
    gather_rows(table.data, table.row_bytes, indices.data, indices.size, data_of(taken));
  }
  Table(taken).add_references();
  return taken;
}

nb::object exchange(nb::handle array, nb::handle place_array, nb::handle incoming_array) {
  const Table table(array), incoming(incoming_array);
  const Indices places(place_array, table.rows);
  if (!table.has_rows_like(incoming) || incoming.rows != places.size ||
      !PyArray_ISWRITEABLE(table.array)) {
    throw nb::value_error("the incoming rows do not fit the table");
  }
  nb::object outgoing = table.new_rows(places.size);
  incoming.add_references();
  const ReleaseGil released(table.worth_releasing(places.size));
  exchange_rows(table.data, table.row_bytes, places.data, places.size, incoming.data,
                data_of(outgoing));
  return outgoing;
}

nb::object concatenate(nb::list arrays, nb::handle out) {
  std::vector<Table> parts;
  size_t rows = 0;
  for (nb::handle array : arrays) {
    rows += parts.emplace_back(array).rows;
    if (!parts.back().has_rows_like(parts.front())) throw nb::value_error("the rows differ");
  }
  nb::object joined = parts.at(0).rows_in(out, rows);
  {
    const ReleaseGil released(parts[0].worth_releasing(rows));
    uint8_t* to = data_of(joined);
    for (const Table& part : parts) {
      copy_bytes(to, part.data, part.rows * part.row_bytes);
      to += part.rows * part.row_bytes;
    }
  }
  Table(joined).add_references();
  return joined;
}

nb::list copy_arrays(nb::list arrays) {
  std::vector<std::pair<Table, Table>> pairs;
  nb::list copies;
  bool is_worth_releasing = false;
  for (nb::handle array : arrays) {
    const Table table(array);
    const nb::object copy = table.new_rows(table.rows);
    copies.append(copy);
    pairs.emplace_back(table, Table(copy));
    is_worth_releasing |= table.worth_releasing(table.rows * arrays.size());
  }
  const auto copy_where = [&](bool objects) {
    for (const auto& [from, to] : pairs) {
      if (from.holds_objects() != objects) continue;
      copy_bytes(to.data, from.data, from.rows * from.row_bytes);
      to.add_references();
    }
  };
  copy_where(true);
  {
    const ReleaseGil released(is_worth_releasing);
    copy_where(false);
  }
  return copies;
}

size_t length_of_list(const Table& table, const Indices& splits, size_t index) {
  const int64_t start = splits.data[index], stop = splits.data[index + 1];
  if (start < 0 || stop < start || static_cast<size_t>(stop) > table.rows) {
    throw nb::value_error("the splits do not fit the values");
  }
  return stop - start;
}

nb::object take_lists(nb::handle array, nb::handle split_array, nb::handle index_array) {
  const Table table(array);
  const Indices splits(split_array);
  const Indices indices(index_array, std::max<size_t>(splits.size, 1) - 1);
  nb::object taken_splits = new_indices(indices.size + 1);
  int64_t* ends = data_of<int64_t>(taken_splits);
  ends[0] = 0;
  for (size_t i = 0; i < indices.size; ++i) {
    ends[i + 1] = ends[i] + length_of_list(table, splits, indices.data[i]);
  }
  nb::object taken = table.new_rows(ends[indices.size]);
  {
    const ReleaseGil released(table.worth_releasing(ends[indices.size]));
    gather_lists(table.data, table.row_bytes, splits.data, indices.data, indices.size,
                 data_of(taken));
  }
  Table(taken).add_references();
  return nb::make_tuple(taken, taken_splits);
}

nb::object pad(nb::handle array, nb::handle split_array, size_t width, nb::handle filler_array) {
  const Table table(array), filler(filler_array);
  const Indices splits(split_array);
  if (!splits.size || !table.has_rows_like(filler) || filler.rows != 1) {
    throw nb::value_error("there must be splits, and one row of filler");
  }
  const size_t count = splits.size - 1;
  for (size_t i = 0; i < count; ++i) {
    if (length_of_list(table, splits, i) > width) throw nb::value_error("a list is too long");
  }
  Shape shape(PyArray_DIMS(table.array), PyArray_DIMS(table.array) + PyArray_NDIM(table.array));
  shape[0] = width;
  shape.insert(shape.begin(), count);
  nb::object padded = new_array(PyArray_DESCR(table.array), shape);
  {
    const ReleaseGil released(table.worth_releasing(count * width));
    pad_lists(table.data, table.row_bytes, splits.data, count, width, filler.data, data_of(padded));
  }
  Table(padded).add_references();
  return padded;
}

nb::object shift(nb::handle index_array, int64_t by) {
  const Indices indices(index_array);
  nb::object shifted = new_indices(indices.size);
  std::transform(indices.data, indices.data + indices.size, data_of<int64_t>(shifted),
                 [by](uint64_t index) { return index + by; });
  return shifted;
}

nb::object sparse_parts(nb::handle split_array) {
  const Indices splits(split_array);
  if (!splits.size || splits.data[0] < 0 ||
      !std::is_sorted(splits.data, splits.data + splits.size)) {
    throw nb::value_error("splits must not fall");
  }
  const size_t rows = splits.size - 1;
  const npy_intp count = splits.data[rows] - splits.data[0];
  nb::object indices = new_array(builtin_dtype(NPY_INT64), {count, 2}), shape = new_indices(2);
  int64_t longest = 0;
  {
    const ReleaseGil released(16 * static_cast<size_t>(count) >= kBytesWorthReleasing);
    write_sparse_indices(splits.data, rows, data_of<int64_t>(indices));
    for (size_t i = 0; i < rows; ++i)
      longest = std::max(longest, splits.data[i + 1] - splits.data[i]);
  }
  data_of<int64_t>(shape)[0] = rows;
  data_of<int64_t>(shape)[1] = longest;
  return nb::make_tuple(indices, shape);
}

}  // namespace

void bind_arrays(nb::module_& module) {
  nb::class_<Recycler>(module, "Recycler")
      .def(nb::init<>())
      .def("empty", [](Recycler& recycler, const Shape& shape, nb::handle dtype) {
        if (!PyArray_DescrCheck(dtype.ptr())) throw nb::type_error("expected a dtype");
        auto* descr = reinterpret_cast<PyArray_Descr*>(dtype.ptr());
        if (PyDataType_REFCHK(descr)) throw nb::type_error("expected a dtype of numbers");
        size_t size = PyDataType_ELSIZE(descr);
        for (const npy_intp length : shape) size = checked_product(size, length);
        return size ? wrap_buffer(recycler.take(size), descr, shape) : new_array(descr, shape);
      });
  module.def("take_rows", take, nb::arg(), nb::arg(), nb::arg("out").none() = nb::none());
  module.def("exchange_rows", exchange);
  module.def("concatenate_rows", concatenate, nb::arg(), nb::arg("out").none() = nb::none());
  module.def("copy_arrays", copy_arrays);
  module.def("take_lists", take_lists);
  module.def("pad_lists", pad);
  module.def("shift_indices", shift);
  module.def("sparse_indices_and_shape", sparse_parts);
}

}  // namespace feedline::python

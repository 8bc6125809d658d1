// From columns of arrays and strings to the records of a saved dataset.
#include <nanobind/stl/pair.h>
#include <nanobind/stl/vector.h>

#include <algorithm>

#include "base/byte_strings.h"
#include "python/support.h"
#include "records/tfrecord.h"
#include "tensor/tensor_proto.h"

namespace feedline::python {
namespace {

// One tensor of each of many elements. It keeps alive what its views point into.
class TensorColumn {
 public:
  TensorColumn(uint32_t code, nb::handle dtype, nb::handle rows) : code_(code) {
    if (!PyArray_DescrCheck(dtype.ptr())) throw nb::type_error("expected a dtype");
    dtype_ = reinterpret_cast<PyArray_Descr*>(dtype.ptr());
    if (!tensor_type(code).code || is_string() != (dtype_->type_num == NPY_OBJECT)) {
      throw nb::value_error("the code does not fit the dtype");
    }
    kept_.append(dtype);
    if (nb::isinstance<ByteStrings>(rows)) {
      kept_.append(rows);
      fits = add_strings(nb::cast<const ByteStrings&>(rows));
    } else if (PyArray_Check(rows.ptr())) {
      kept_.append(rows);
      fits = PyArray_NDIM(as_array(rows)) > 0 && add_array(as_array(rows), 1);
    } else {
      const nb::tuple items(rows);  // a list could change
      kept_.append(items);
      fits = add_items(items);
    }
    const View* next = strings_.data();
    for (TensorView& tensor : tensors) {
      tensor.strings = next;
      next += tensor.string_count;
      largest = std::max(largest, leaf_size(Wrapping::kNone, &tensor, 1));
    }
  }

  // The sizes that all rows share, with None for the others; None if their ranks differ.
  nb::object shape() const {
    if (tensors.empty()) return nb::none();
    std::vector<int64_t> shared(tensors[0].shape, tensors[0].shape + tensors[0].rank);
    for (const TensorView& tensor : tensors) {
      if (tensor.rank != shared.size()) return nb::none();
      for (size_t axis = 0; axis < tensor.rank; ++axis) {
        if (tensor.shape[axis] != shared[axis]) shared[axis] = -1;
      }
    }
    nb::list sizes;
    for (const int64_t size : shared) sizes.append(size < 0 ? nb::none() : nb::cast(size));
    return nb::tuple(sizes);
  }

  std::vector<TensorView> tensors;
  bool fits, has_bytes = false, has_text = false;
  size_t largest = 0;

 private:
  bool is_string() const { return code_ == kStringType; }

  bool add_strings(const ByteStrings& strings) {
    for (const ByteString& item : strings) strings_.push_back(item.bytes);
    tensors.assign(strings.size(), {code_, nullptr, 0, {}, nullptr, 1});
    has_bytes = true;
    return is_string();
  }

  // With `outer` of 1, each of its rows is a tensor.
  bool add_array(PyArrayObject* array, int outer) {
    if (!PyArray_ISCARRAY_RO(array) || !PyArray_EquivTypes(PyArray_DESCR(array), dtype_)) {
      return false;
    }
    const size_t rows = outer ? PyArray_DIM(array, 0) : 1, count = PyArray_SIZE(array);
    const auto* shape = reinterpret_cast<const int64_t*>(PyArray_DIMS(array));
    TensorView tensor{code_, shape + outer, static_cast<size_t>(PyArray_NDIM(array) - outer), {}};
    const size_t each = rows ? count / rows : 0;
    if (is_string()) {
      PyObject** items = static_cast<PyObject**>(PyArray_DATA(array));
      for (size_t i = 0; i < count; ++i) {
        if (!items[i] || !add_string(items[i])) return false;
        kept_.append(nb::handle(items[i]));  // the array could change
      }
      tensor.string_count = each;
    } else {
      tensor.numbers = {static_cast<uint8_t*>(PyArray_DATA(array)), each * PyArray_ITEMSIZE(array)};
    }
    for (size_t row = 0; row < rows; ++row, tensor.numbers.data += tensor.numbers.size) {
      tensors.push_back(tensor);
    }
    return true;
  }

  bool add_items(const nb::tuple& items) {
    const size_t size = PyDataType_ELSIZE(dtype_);
    const bool has_scalars = PyTypeNum_ISNUMBER(dtype_->type_num);
    scalars_.resize(items.size() * size);
    tensors.reserve(items.size());
    for (nb::handle item : items) {
      if (PyArray_CheckExact(item.ptr())) {
        if (!add_array(as_array(item), 0)) return false;
      } else if (has_scalars && Py_TYPE(item.ptr()) == dtype_->typeobj) {
        uint8_t* value = scalars_.data() + tensors.size() * size;
        PyArray_ScalarAsCtype(item.ptr(), value);
        tensors.push_back({code_, nullptr, 0, {value, size}});
      } else if (is_string() && add_string(item)) {
        tensors.push_back({code_, nullptr, 0, {}, nullptr, 1});
      } else {
        return false;
      }
    }
    return true;
  }

  bool add_string(nb::handle item) {
    if (PyUnicode_Check(item.ptr())) {
      const nb::object encoded =
          checked(PyUnicode_AsEncodedString(item.ptr(), "utf-8", "surrogatepass"));
      kept_.append(encoded);
      strings_.push_back(view_of_bytes(encoded));
      return has_text = true;
    }
    if (!PyBytes_Check(item.ptr())) return false;
    strings_.push_back(view_of_bytes(item));
    return has_bytes = true;
  }

  uint32_t code_;
  PyArray_Descr* dtype_;
  nb::list kept_;
  std::vector<View> strings_;
  std::vector<uint8_t> scalars_;
};

using Leaf = std::pair<Wrapping, std::vector<const TensorColumn*>>;

void check_leaves(const std::vector<Leaf>& leaves, size_t rows) {
  for (const auto& [wrapping, parts] : leaves) {
    const size_t needed = wrapping == Wrapping::kSparse ? 3 : 1;
    if (wrapping == Wrapping::kRagged ? parts.empty() : parts.size() != needed) {
      throw nb::value_error("a leaf has the wrong number of parts");
    }
    for (const TensorColumn* part : parts) {
      if (!part || !part->fits || part->tensors.size() != rows) {
        throw nb::value_error("a column does not fit");
      }
    }
  }
}

// Calls visit(wrapping, tensors, count) for each leaf of one element.
template <typename Visit>
void for_each_leaf(const std::vector<Leaf>& leaves, size_t row, std::vector<TensorView>& scratch,
                   Visit&& visit) {
  for (const auto& [wrapping, parts] : leaves) {
    scratch.clear();
    for (const TensorColumn* part : parts) scratch.push_back(part->tensors[row]);
    visit(wrapping, scratch.data(), scratch.size());
  }
}

nb::object encode_elements(const std::vector<Leaf>& leaves, size_t rows) {
  check_leaves(leaves, rows);
  std::vector<TensorView> scratch;
  std::vector<int64_t> splits{0};
  size_t total = 0;
  for (size_t row = 0; row < rows; ++row) {
    for_each_leaf(leaves, row, scratch,
                  [&](auto... leaf) { total += leaf_size(leaf...) + kRecordFrameBytes; });
    splits.push_back(total);
  }
  nb::object records = new_array(builtin_dtype(NPY_UINT8), {static_cast<npy_intp>(total)});
  uint8_t* to = data_of(records);
  {
    const ReleaseGil released(total >= kBytesWorthReleasing);
    for (size_t row = 0; row < rows; ++row) {
      for_each_leaf(leaves, row, scratch, [&](auto... leaf) {
        uint8_t* payload = to + kRecordHeaderBytes;
        to = seal_record(to, write_leaf(leaf..., payload) - payload);
      });
    }
  }
  return nb::make_tuple(records, to_indices(splits));
}

}  // namespace

void bind_tensor_encoding(nb::module_& module) {
  nb::enum_<Wrapping>(module, "Wrapping")
      .value("NONE", Wrapping::kNone)
      .value("SPARSE", Wrapping::kSparse)
      .value("RAGGED", Wrapping::kRagged);
  nb::class_<TensorColumn>(module, "TensorColumn")
      .def(nb::init<uint32_t, nb::handle, nb::handle>())
      .def_prop_ro("shape", &TensorColumn::shape)
      .def_ro("fits", &TensorColumn::fits)
      .def_ro("has_bytes", &TensorColumn::has_bytes)
      .def_ro("has_text", &TensorColumn::has_text)
      .def_ro("largest", &TensorColumn::largest);
  module.def("encode_elements", encode_elements);
}

}  // namespace feedline::python

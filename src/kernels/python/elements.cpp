// Loops over Python objects that run once for each leaf of each element.
#include "support.h"

namespace feedline::python {
namespace {

constexpr int kMaxNesting = 100;

// Whether nobody else can reach this array's memory, given that nobody else has the array.
bool is_exclusive(PyObject* array) {
  if (!PyArray_ISWRITEABLE(as_array(array))) return false;
  if (PyArray_CHKFLAGS(as_array(array), NPY_ARRAY_OWNDATA)) return true;
  PyObject* base = PyArray_BASE(as_array(array));
  return base && Py_REFCNT(base) == 1 &&
         (is_buffer_owner(base) || (PyArray_Check(base) && is_exclusive(base)));
}

// Turns a function's result into an element. Reference counts tell which arrays are new.
class Adopter {
 public:
  Adopter(nb::callable list_to_array, nb::tuple composites)
      : list_to_array_(std::move(list_to_array)), composites_(std::move(composites)) {}

  void adopt_last(nb::list results) const {
    const Py_ssize_t last = PyList_GET_SIZE(results.ptr()) - 1;
    if (last < 0) throw nb::index_error("there is no result");
    if (nb::object adopted = adopt(PyList_GET_ITEM(results.ptr(), last), false, 0)) {
      PyList_SetItem(results.ptr(), last, adopted.release().ptr());
    }
  }

 private:
  // The replacement for `value`, or null if it can stay.
  nb::object adopt(PyObject* value, bool shared, int depth) const {
    if (is_plain(value)) return {};
    if (depth > kMaxNesting) throw nb::value_error("an element is nested over 100 levels deep");
    shared |= Py_REFCNT(value) > 1;
    if (PyDict_Check(value)) return adopt_dict(value, shared, depth);
    if (PyTuple_Check(value)) return adopt_tuple(value, shared, depth);
    if (PyArray_Check(value)) {
      if (!shared && is_exclusive(value)) return {};
      return checked(
          or_sleep_forever([&] { return PyArray_NewCopy(as_array(value), NPY_CORDER); }));
    }
    if (PyBool_Check(value)) return nb::borrow(PyArrayScalar_FromLong(value == Py_True));
    if (PyFloat_CheckExact(value)) {
      return new_scalar<PyDoubleScalarObject>(PyDoubleArrType_Type, PyFloat_AS_DOUBLE(value));
    }
    if (PyLong_CheckExact(value)) {
      int overflow = 0;
      const long number = PyLong_AsLongAndOverflow(value, &overflow);
      return overflow ? nb::object() : new_scalar<PyLongScalarObject>(PyLongArrType_Type, number);
    }
    if (PyComplex_CheckExact(value)) {
      return nb::handle(reinterpret_cast<PyObject*>(&PyCDoubleArrType_Type))(nb::handle(value));
    }
    if (PyList_Check(value)) {
      return checked(
          or_sleep_forever([&] { return PyObject_CallOneArg(list_to_array_.ptr(), value); }));
    }
    for (nb::handle type : composites_) {
      if (type.is(nb::handle(value).type())) return adopt_composite(value, shared, depth);
    }
    return {};
  }

  static bool is_plain(PyObject* value) {
    const PyTypeObject* type = Py_TYPE(value);
    return type == &PyLongArrType_Type || type == &PyFloatArrType_Type || type == &PyBytes_Type;
  }

  nb::object adopt_dict(PyObject* dict, bool shared, int depth) const {
    nb::object copy = shared ? nb::handle(dict).attr("copy")() : nb::object();
    PyObject *key, *value;
    for (Py_ssize_t at = 0; PyDict_Next(dict, &at, &key, &value);) {
      if (nb::object adopted = adopt(value, shared, depth + 1)) {
        if (PyObject_SetItem(copy ? copy.ptr() : dict, key, adopted.ptr()))
          throw nb::python_error();
      }
    }
    return copy;
  }

  nb::object adopt_tuple(PyObject* tuple, bool shared, int depth) const {
    const nb::handle handle(tuple);
    const bool exact = PyTuple_CheckExact(tuple);
    if (!exact && !nb::hasattr(handle, "_fields")) return {};
    nb::object items =
        adopt_items(&PyTuple_GET_ITEM(tuple, 0), PyTuple_GET_SIZE(tuple), shared, depth);
    return !items || exact ? items : handle.type().attr("_make")(items);
  }

  // A sparse or ragged value: its constructor takes its slots.
  nb::object adopt_composite(nb::handle value, bool shared, int depth) const {
    std::vector<PyObject*> parts;  // `value` keeps them alive
    for (nb::handle name : value.type().attr("__slots__")) {
      parts.push_back(nb::getattr(value, name).ptr());
    }
    nb::object items = adopt_items(parts.data(), parts.size(), shared, depth);
    if (!items) return {};
    return checked(
        or_sleep_forever([&] { return PyObject_CallObject(value.type().ptr(), items.ptr()); }));
  }

  // A tuple of the adopted items, or null if all can stay.
  nb::object adopt_items(PyObject* const* items, Py_ssize_t count, bool shared, int depth) const {
    nb::object changed;
    for (Py_ssize_t i = 0; i < count; ++i) {
      if (nb::object adopted = adopt(items[i], shared, depth + 1)) {
        if (!changed) changed = checked(PyTuple_New(count));
        PyTuple_SET_ITEM(changed.ptr(), i, adopted.release().ptr());
      }
    }
    for (Py_ssize_t i = 0; changed && i < count; ++i) {
      if (PyTuple_GET_ITEM(changed.ptr(), i)) continue;
      PyTuple_SET_ITEM(changed.ptr(), i, Py_NewRef(items[i]));
    }
    return changed;
  }

  nb::callable list_to_array_;
  nb::tuple composites_;
};

// Stacks values of one type, dtype and shape. It may be offered anything, and then gives up.
class Stack {
 public:
  Stack(PyObject* first, size_t count) : type_(Py_TYPE(first)) {
    Shape shape{static_cast<npy_intp>(count)};
    if (PyArray_CheckExact(first)) {
      model_ = as_array(first);
      if (PyDataType_REFCHK(PyArray_DESCR(model_))) return;
      shape.insert(shape.end(), PyArray_DIMS(model_), PyArray_DIMS(model_) + PyArray_NDIM(model_));
      size_ = PyArray_NBYTES(model_);
      result_ = new_array(PyArray_DESCR(model_), shape);
      rows_.reserve(count);
    } else if (PyArray_IsScalar(first, Number) && !PyArray_IsScalar(first, Timedelta)) {
      const nb::object dtype = checked(reinterpret_cast<PyObject*>(PyArray_DescrFromScalar(first)));
      result_ = new_array(reinterpret_cast<PyArray_Descr*>(dtype.ptr()), shape);
      size_ = PyArray_ITEMSIZE(as_array(result_));
    }
    if (result_) next_ = data_of(result_);
  }

  FEEDLINE_INLINE void add(PyObject* value) {
    if (Py_TYPE(value) != type_) result_.reset();
    if (!result_) return;
    if (model_) return add_array(as_array(value));
    if (type_ == &PyLongArrType_Type) {
      store(next_, PyArrayScalar_VAL(value, Long));
    } else if (type_ == &PyFloatArrType_Type) {
      store(next_, PyArrayScalar_VAL(value, Float));
    } else {
      PyArray_ScalarAsCtype(value, next_);
    }
    next_ += size_;
  }

  // The array, or None.
  nb::object finish() {
    if (!result_) return nb::none();
    const ReleaseGil released(rows_.size() * size_ >= kBytesWorthReleasing);
    for (const void* row : rows_) copy_bytes(std::exchange(next_, next_ + size_), row, size_);
    return result_;
  }

 private:
  void add_array(PyArrayObject* array) {
    if (PyArray_IS_C_CONTIGUOUS(array) && PyArray_SAMESHAPE(array, model_) &&
        PyArray_EquivTypes(PyArray_DESCR(array), PyArray_DESCR(model_))) {
      rows_.push_back(PyArray_DATA(array));
    } else {
      result_.reset();
    }
  }

  PyTypeObject* type_;
  PyArrayObject* model_ = nullptr;
  nb::object result_;
  uint8_t* next_ = nullptr;
  size_t size_ = 0;
  std::vector<const void*> rows_;
};

nb::object stack_values(nb::list values) {
  if (!values.size()) return nb::none();
  Stack stack(values[0].ptr(), values.size());
  for (nb::handle value : values) stack.add(value.ptr());
  return stack.finish();
}

// Visits each dict once, since a batch of them is larger than the cache.
nb::object stack_dict_values(nb::list dicts) {
  if (!dicts.size() || !PyDict_CheckExact(dicts[0].ptr())) return nb::none();
  std::vector<PyObject*> keys;
  std::vector<Stack> stacks;
  PyObject *key, *value;
  for (Py_ssize_t at = 0; PyDict_Next(dicts[0].ptr(), &at, &key, &value);) {
    keys.push_back(key);
    stacks.emplace_back(value, dicts.size());
  }
  for (nb::handle dict : dicts) {
    if (!PyDict_CheckExact(dict.ptr()) || nb::len(dict) != keys.size()) return nb::none();
    size_t index = 0;
    for (Py_ssize_t at = 0; PyDict_Next(dict.ptr(), &at, &key, &value); ++index) {
      if (key != keys[index]) return nb::none();
      stacks[index].add(value);
    }
  }
  nb::list stacked;
  for (Stack& stack : stacks) stacked.append(stack.finish());
  return stacked;
}

bool has_same_items(nb::handle first, nb::dict second) {
  if (!PyDict_CheckExact(first.ptr()) || nb::len(first) != second.size()) return false;
  PyObject *key, *value, *other_key, *other_value;
  for (Py_ssize_t at = 0, other_at = 0; PyDict_Next(first.ptr(), &at, &key, &value);) {
    PyDict_Next(second.ptr(), &other_at, &other_key, &other_value);
    if (key != other_key || value != other_value) return false;
  }
  return true;
}

}  // namespace

void bind_elements(nb::module_& module) {
  nb::class_<Adopter>(module, "Adopter")
      .def(nb::init<nb::callable, nb::tuple>())
      .def("adopt_last", &Adopter::adopt_last);
  module.def("stack_values", stack_values);
  module.def("stack_dict_values", stack_dict_values);
  module.def("has_same_items", has_same_items);
}

}  // namespace feedline::python

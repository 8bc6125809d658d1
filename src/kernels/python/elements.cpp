// Walks over the leaves of one element, which would be too slow in Python.
#include "python/support.h"

namespace feedline::python {
namespace {

constexpr int kMaxNesting = 100;
constexpr size_t kEntryBytes = 48;

// Whether nobody else can reach this array's memory, given that nobody else has the array.
bool is_exclusive(PyObject* array) {
  if (!PyArray_ISWRITEABLE(as_array(array))) return false;
  if (PyArray_CHKFLAGS(as_array(array), NPY_ARRAY_OWNDATA)) return true;
  PyObject* base = PyArray_BASE(as_array(array));
  return base && Py_REFCNT(base) == 1 &&
         (is_buffer_owner(base) || (PyArray_Check(base) && is_exclusive(base)));
}

// Whether an array is a view that keeps much more memory alive than it shows.
bool pins_much(PyObject* array) {
  PyObject* base = PyArray_BASE(as_array(array));
  if (!base || !PyArray_Check(base)) return false;
  return PyArray_NBYTES(as_array(base)) > 2 * PyArray_NBYTES(as_array(array)) + 256;
}

size_t estimate_bytes(nb::handle value, int depth);

// Turns a function's result into an element. Reference counts tell which arrays are new.
class Adopter {
 public:
  Adopter(nb::callable list_to_array, nb::tuple composites, nb::callable adopt_other)
      : list_to_array_(std::move(list_to_array)),
        composites_(std::move(composites)),
        adopt_other_(std::move(adopt_other)) {}

  size_t adopt_last(nb::list results) const {
    const Py_ssize_t last = PyList_GET_SIZE(results.ptr()) - 1;
    if (last < 0) throw nb::index_error("there is no result");
    size_t bytes = 0;
    if (nb::object adopted = adopt(PyList_GET_ITEM(results.ptr(), last), false, 0, bytes)) {
      PyList_SetItem(results.ptr(), last, adopted.release().ptr());
    }
    return bytes;
  }

 private:
  // The replacement for `value`, or null if it can stay. It adds to `bytes`, but not for numbers.
  FEEDLINE_INLINE nb::object adopt(PyObject* value, bool shared, int depth, size_t& bytes) const {
    const PyTypeObject* type = Py_TYPE(value);
    if (type == &PyLongArrType_Type || type == &PyFloatArrType_Type) return {};
    if (type == &PyBytes_Type) return bytes += PyBytes_GET_SIZE(value), nb::object();
    return adopt_any(value, shared, depth, bytes);
  }

  nb::object adopt_any(PyObject* value, bool shared, int depth, size_t& bytes) const {
    if (depth > kMaxNesting) throw nb::value_error("an element is nested over 100 levels deep");
    shared |= Py_REFCNT(value) > 1;
    if (PyDict_Check(value)) return adopt_dict(value, shared, depth, bytes);
    if (PyTuple_Check(value)) return adopt_tuple(value, shared, depth, bytes);
    nb::object adopted = adopt_leaf(value, shared, depth);
    bytes += estimate_bytes(adopted ? adopted : nb::handle(value), 1);
    return adopted;
  }

  nb::object adopt_leaf(PyObject* value, bool shared, int depth) const {
    if (PyArray_Check(value)) {
      if (!shared && is_exclusive(value) && !pins_much(value)) return {};
      return checked(
          or_sleep_forever([&] { return PyArray_NewCopy(as_array(value), NPY_CORDER); }));
    }
    // A row of a structured array is a view of it.
    if (PyArray_IsScalar(value, Void)) return nb::handle(value).attr("copy")();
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
    if (value == Py_None || PyUnicode_Check(value) || PyArray_IsScalar(value, Generic)) return {};
    nb::object adopted = checked(or_sleep_forever([&] {
      PyObject* is_shared = shared ? Py_True : Py_False;
      return PyObject_CallFunctionObjArgs(adopt_other_.ptr(), value, is_shared, nullptr);
    }));
    return adopted.ptr() == value ? nb::object() : adopted;
  }

  nb::object adopt_dict(PyObject* dict, bool shared, int depth, size_t& bytes) const {
    bytes += kEntryBytes * PyDict_GET_SIZE(dict);
    nb::object copy = shared ? nb::handle(dict).attr("copy")() : nb::object();
    PyObject *key, *value;
    for (Py_ssize_t at = 0; PyDict_Next(dict, &at, &key, &value);) {
      if (nb::object adopted = adopt(value, shared, depth + 1, bytes)) {
        if (PyObject_SetItem(copy ? copy.ptr() : dict, key, adopted.ptr()))
          throw nb::python_error();
      }
    }
    return copy;
  }

  nb::object adopt_tuple(PyObject* tuple, bool shared, int depth, size_t& bytes) const {
    const nb::handle handle(tuple);
    const bool exact = PyTuple_CheckExact(tuple);
    if (!exact && !nb::hasattr(handle, "_fields")) return {};
    nb::object items =
        adopt_items(&PyTuple_GET_ITEM(tuple, 0), PyTuple_GET_SIZE(tuple), shared, depth, bytes);
    return !items || exact ? items : handle.type().attr("_make")(items);
  }

  // A sparse or ragged value: its constructor takes its slots.
  nb::object adopt_composite(nb::handle value, bool shared, int depth) const {
    std::vector<PyObject*> parts;  // `value` keeps them alive
    for (nb::handle name : value.type().attr("__slots__")) {
      parts.push_back(nb::getattr(value, name).ptr());
    }
    size_t uncounted = 0;
    nb::object items = adopt_items(parts.data(), parts.size(), shared, depth, uncounted);
    if (!items) return {};
    return checked(
        or_sleep_forever([&] { return PyObject_CallObject(value.type().ptr(), items.ptr()); }));
  }

  // A tuple of the adopted items, or null if all can stay.
  nb::object adopt_items(PyObject* const* items, Py_ssize_t count, bool shared, int depth,
                         size_t& bytes) const {
    bytes += kEntryBytes * count;
    nb::object changed;
    for (Py_ssize_t i = 0; i < count; ++i) {
      if (nb::object adopted = adopt(items[i], shared, depth + 1, bytes)) {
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
  nb::callable adopt_other_;
};

// About how much memory a value takes. The depth is limited, since objects can form cycles.
size_t estimate_bytes(nb::handle value, int depth) {
  constexpr size_t kObjectBytes = 48;
  constexpr int kDeepest = 8;
  PyObject* object = value.ptr();
  size_t total = kObjectBytes;
  if (Py_IS_TYPE(object, &PyLongArrType_Type) || Py_IS_TYPE(object, &PyFloatArrType_Type) ||
      PyLong_Check(object) || value.is_none() || depth > kDeepest) {
    return total;
  }
  if (PyArray_Check(object)) {
    PyArrayObject* array = as_array(value);
    if (PyArray_TYPE(array) != NPY_OBJECT || !PyArray_IS_C_CONTIGUOUS(array)) {
      return PyArray_NBYTES(array);
    }
    for (npy_intp i = 0, count = PyArray_SIZE(array); i < count; ++i) {
      PyObject* item = data_of<PyObject*>(value)[i];
      if (item && PyBytes_CheckExact(item)) {
        total += kObjectBytes + PyBytes_GET_SIZE(item);
      } else if (item) {
        total += estimate_bytes(nb::borrow(item), depth + 1);
      }
    }
    return total;
  }
  if (PyBytes_Check(object)) return total + PyBytes_GET_SIZE(object);
  if (PyUnicode_Check(object)) return total + PyUnicode_GET_LENGTH(object);
  if (PyFloat_Check(object) || PyArray_IsScalar(object, Generic)) return total;
  if (PyList_Check(object) && !depth) {
    for (Py_ssize_t i = 0; i < PyList_GET_SIZE(object); ++i) {
      total += estimate_bytes(nb::borrow(PyList_GET_ITEM(object, i)), 1);
    }
  } else if (PyDict_Check(object)) {
    for (auto [key, item] : nb::borrow<nb::dict>(value))
      total += estimate_bytes(nb::borrow(item), depth + 1);
  } else if (PyTuple_Check(object)) {
    for (nb::handle item : nb::borrow<nb::tuple>(value)) total += estimate_bytes(item, depth + 1);
  } else if (PyObject* nbytes =
                 or_sleep_forever([&] { return PyObject_GetAttrString(object, "nbytes"); })) {
    size_t claimed = 0;  // by sparse and ragged values, and by other libraries' tensors
    if (nb::try_cast(nb::steal(nbytes), claimed)) total += claimed;
  } else if (PyErr_ExceptionMatches(PyExc_Exception)) {
    PyErr_Clear();
  } else {
    throw nb::python_error();
  }
  return total;
}

// The replacement for `value` that has copies for its views which pin much; null if it has none.
nb::object unpinned(nb::handle value, int depth) {
  PyObject* object = value.ptr();
  if (PyArray_CheckExact(object)) {
    if (!pins_much(object)) return {};
    return checked(or_sleep_forever([&] { return PyArray_NewCopy(as_array(value), NPY_CORDER); }));
  }
  if (depth > kMaxNesting) return {};
  nb::object changed;
  if (PyDict_CheckExact(object)) {
    for (auto [key, item] : nb::borrow<nb::dict>(value)) {
      if (const nb::object copy = unpinned(item, depth + 1)) {
        if (!changed) changed = checked(PyDict_Copy(object));
        changed[key] = copy;
      }
    }
  } else if (PyTuple_CheckExact(object) || (PyList_CheckExact(object) && !depth)) {
    for (Py_ssize_t i = 0; i < PySequence_Fast_GET_SIZE(object); ++i) {
      if (nb::object copy = unpinned(PySequence_Fast_GET_ITEM(object, i), depth + 1)) {
        if (!changed) changed = checked(PySequence_List(object));
        PyList_SetItem(changed.ptr(), i, copy.release().ptr());
      }
    }
    if (changed && depth) changed = checked(PyList_AsTuple(changed.ptr()));
  }
  return changed;
}

// `flat` is key, value, key, value, and so on.
bool has_items(nb::handle dict, nb::tuple flat) {
  if (!PyDict_CheckExact(dict.ptr()) || 2 * nb::len(dict) != flat.size()) return false;
  PyObject *key, *value, **expected = &PyTuple_GET_ITEM(flat.ptr(), 0);
  for (Py_ssize_t at = 0; PyDict_Next(dict.ptr(), &at, &key, &value); expected += 2) {
    if (key != expected[0] || value != expected[1]) return false;
  }
  return true;
}

}  // namespace

void bind_elements(nb::module_& module) {
  nb::class_<Adopter>(module, "Adopter")
      .def(nb::init<nb::callable, nb::tuple, nb::callable>())
      .def("adopt_last", &Adopter::adopt_last);
  module.def(
      "estimate_bytes", [](nb::handle value) { return estimate_bytes(value, 0); },
      nb::arg().none());
  module.def("unpinned", [](nb::list items) {
    nb::object changed = unpinned(items, 0);
    return changed ? changed : nb::object(items);
  });
  module.def("has_items", has_items);
}

}  // namespace feedline::python

// Stacking the elements of a batch, where they are all alike.
#include "python/support.h"

namespace feedline::python {
namespace {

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
    return std::move(result_);  // a copy would count a reference without the GIL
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

}  // namespace

void bind_stack(nb::module_& module) {
  module.def("stack_values", stack_values);
  module.def("stack_dict_values", stack_dict_values);
}

}  // namespace feedline::python

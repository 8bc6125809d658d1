// Takes a function's dicts apart as they come. Each is then freed while it is in the cache, and the
// next is made in its memory.
#include "python/support.h"

namespace feedline::python {
namespace {

// Fewer numbers in a dict do not repay the columns.
constexpr size_t kFewestNumbers = 4;

// The values of one key, which all have one type: numbers by value, and others in a list.
class Values {
 public:
  Values(PyObject* key, PyObject* first, size_t capacity)
      : key_(nb::borrow(key)), type_(Py_TYPE(first)) {
    const int number = type_ == &PyLongArrType_Type     ? NPY_LONG
                       : type_ == &PyFloatArrType_Type  ? NPY_FLOAT
                       : type_ == &PyDoubleArrType_Type ? NPY_DOUBLE
                                                        : NPY_OBJECT;
    if (number == NPY_OBJECT) {
      all_ = nb::list();
    } else {
      all_ = new_array(builtin_dtype(number), {static_cast<npy_intp>(capacity)});
      numbers_ = data_of(all_);
    }
  }

  bool is_number() const { return numbers_; }
  bool is_leaf() const { return numbers_ || type_ == &PyArray_Type || type_ == &PyBytes_Type; }

  FEEDLINE_INLINE bool put(size_t row, PyObject* key, PyObject* value) {
    if (key != key_.ptr() || Py_TYPE(value) != type_) return false;
    if (type_ == &PyLongArrType_Type) {
      store(numbers_ + sizeof(long) * row, PyArrayScalar_VAL(value, Long));
    } else if (type_ == &PyFloatArrType_Type) {
      store(numbers_ + sizeof(float) * row, PyArrayScalar_VAL(value, Float));
    } else if (numbers_) {
      store(numbers_ + sizeof(double) * row, PyArrayScalar_VAL(value, Double));
    } else if (PyList_Append(all_.ptr(), value)) {
      throw nb::python_error();
    }
    return true;
  }

  void add_to(nb::dict columns, size_t rows) const {
    const bool is_full = nb::len(all_) == rows;
    columns[key_] = is_full ? all_ : checked(PySequence_GetSlice(all_.ptr(), 0, rows));
  }

 private:
  nb::object key_, all_;
  PyTypeObject* type_;
  uint8_t* numbers_ = nullptr;
};

class Collector {
 public:
  explicit Collector(size_t capacity) : capacity_(capacity) {}

  nb::handle take(nb::handle element) {
    is_open_ = is_open_ && rows_ < capacity_ && PyDict_CheckExact(element.ptr()) &&
               (rows_ || begin(element)) && put(element);
    rows_ += is_open_;
    return is_open_ ? nb::handle(Py_None) : element;
  }

  size_t rows() const { return rows_; }

  nb::dict columns() const {
    nb::dict columns;
    for (const Values& values : values_) values.add_to(columns, rows_);
    return columns;
  }

 private:
  bool begin(nb::handle dict) {
    if (nb::len(dict) < kFewestNumbers) return false;
    size_t numbers = 0;
    for (auto [key, value] : nb::borrow<nb::dict>(dict)) {
      const Values& values = values_.emplace_back(key.ptr(), value.ptr(), capacity_);
      if (!PyUnicode_CheckExact(key.ptr()) || !values.is_leaf()) return false;
      numbers += values.is_number();
    }
    return numbers >= kFewestNumbers;
  }

  bool put(nb::handle dict) {
    if (static_cast<size_t>(PyDict_GET_SIZE(dict.ptr())) != values_.size()) return false;
    PyObject *key, *value;
    Py_ssize_t at = 0;
    for (Values& values : values_) {
      if (!PyDict_Next(dict.ptr(), &at, &key, &value) || !values.put(rows_, key, value)) {
        return false;
      }
    }
    return true;
  }

  size_t capacity_, rows_ = 0;
  bool is_open_ = true;
  std::vector<Values> values_;
};

}  // namespace

void bind_collector(nb::module_& module) {
  nb::class_<Collector>(module, "Collector")
      .def(nb::init<size_t>())
      .def("take", &Collector::take, nb::arg().none())
      .def("__len__", &Collector::rows)
      .def("columns", &Collector::columns);
}

}  // namespace feedline::python

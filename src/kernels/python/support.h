// What all bindings share: the GIL, and arrays to and from NumPy.
#pragma once

#include <nanobind/nanobind.h>

#define NPY_NO_DEPRECATED_API NPY_2_0_API_VERSION
#define NPY_TARGET_VERSION NPY_2_0_API_VERSION
#define PY_ARRAY_UNIQUE_SYMBOL feedline_numpy_api
#ifndef FEEDLINE_IMPORTS_NUMPY
#define NO_IMPORT_ARRAY
#endif
#include <numpy/arrayobject.h>
#include <numpy/arrayscalars.h>
#include <unistd.h>

#include <string>
#include <system_error>
#include <vector>

#include "base/buffer.h"

namespace feedline::python {

namespace nb = nanobind;

void bind_arrays(nb::module_& module);
void bind_checkpoint_writing(nb::module_& module);
void bind_checkpoints(nb::module_& module);
void bind_checksums(nb::module_& module);
void bind_collector(nb::module_& module);
void bind_csv(nb::module_& module);
void bind_elements(nb::module_& module);
void bind_examples(nb::module_& module);
void bind_ids(nb::module_& module);
void bind_gif(nb::module_& module);
void bind_image_functions(nb::module_& module);
void bind_image_steps(nb::module_& module);
void bind_json(nb::module_& module);
void bind_orders(nb::module_& module);
void bind_png(nb::module_& module);
void bind_records(nb::module_& module);
void bind_runs(nb::module_& module);
void bind_sequences(nb::module_& module);
void bind_small_tensors(nb::module_& module);
void bind_sources(nb::module_& module);
void bind_stack(nb::module_& module);
void bind_stopwatch(nb::module_& module);
void bind_strings(nb::module_& module);
void bind_tensor_decoding(nb::module_& module);
void bind_tensor_encoding(nb::module_& module);

// Python ends a daemon thread that wants the GIL during shutdown by unwinding its stack, which
// aborts the process from C++. This leaves such a thread asleep instead.
template <typename Call>
auto or_sleep_forever(Call&& call) noexcept {
  try {
    return call();
  } catch (...) {
    for (;;) pause();
  }
}

// Taking the GIL back can cost 5 ms, so less work than this keeps it.
constexpr size_t kBytesWorthReleasing = 128 << 10;

class ReleaseGil {
 public:
  explicit ReleaseGil(bool release = true) : state_(release ? PyEval_SaveThread() : nullptr) {}
  ReleaseGil(const ReleaseGil&) = delete;
  ~ReleaseGil() {
    if (state_) or_sleep_forever([&] { PyEval_RestoreThread(state_); });
  }

 private:
  PyThreadState* state_;
};

// Has the GIL, whether or not this thread had released it.
class HoldGil {
 public:
  HoldGil() : state_(or_sleep_forever(PyGILState_Ensure)) {}
  HoldGil(const HoldGil&) = delete;
  ~HoldGil() { PyGILState_Release(state_); }

 private:
  PyGILState_STATE state_;
};

// Owns the result of a C API call, and throws if the call failed.
inline nb::object checked(PyObject* result) {
  if (!result) throw nb::python_error();
  return nb::steal(result);
}

// Raises the failures of `work` as OSError.
template <typename Work>
void do_file_work(bool without_gil, Work&& work) {
  try {
    const ReleaseGil released(without_gil);
    work();
  } catch (const std::system_error& error) {
    errno = error.code().value();
    checked(PyErr_SetFromErrno(PyExc_OSError));
  }
}

inline PyArrayObject* as_array(nb::handle array) {
  return reinterpret_cast<PyArrayObject*>(array.ptr());
}

template <typename T = uint8_t>
T* data_of(nb::handle array) {
  return static_cast<T*>(PyArray_DATA(as_array(array)));
}

inline View view_of_bytes(nb::handle bytes) {
  return {reinterpret_cast<const uint8_t*>(PyBytes_AS_STRING(bytes.ptr())),
          static_cast<size_t>(PyBytes_GET_SIZE(bytes.ptr()))};
}

inline std::string to_string(const nb::bytes& bytes) { return {bytes.c_str(), bytes.size()}; }

// The strings of a ByteStrings or of a tuple of bytes. Both are immutable.
std::vector<View> views_of(nb::handle strings);

// One copy of each path is kept for good, so that records can name theirs without counting uses.
const std::string* intern(const nb::bytes& path);

// The bytes of any contiguous buffer, for as long as this lives.
class BorrowedBytes {
 public:
  explicit BorrowedBytes(nb::handle object, int flags = PyBUF_SIMPLE) {
    if (PyObject_GetBuffer(object.ptr(), &buffer_, flags)) throw nb::python_error();
  }
  BorrowedBytes(const BorrowedBytes&) = delete;
  ~BorrowedBytes() { PyBuffer_Release(&buffer_); }

  View view() const {
    return {static_cast<const uint8_t*>(buffer_.buf), static_cast<size_t>(buffer_.len)};
  }

 private:
  Py_buffer buffer_;
};

class WritableBytes : public BorrowedBytes {
 public:
  explicit WritableBytes(nb::handle object) : BorrowedBytes(object, PyBUF_WRITABLE) {}

  uint8_t* data() const { return const_cast<uint8_t*>(view().data); }
};

// A contiguous one-dimensional int64 array that the caller keeps alive.
struct Indices {
  explicit Indices(nb::handle array);
  // Also checks that each lies in [0, bound).
  Indices(nb::handle array, size_t bound);

  int64_t* data;
  size_t size;
};

using Shape = std::vector<npy_intp>;

// An array that owns `buffer`, and gives it back to the pool when it dies.
nb::object wrap_buffer(Buffer buffer, PyArray_Descr* dtype, const Shape& shape);
// Whether `base` is what wrap_buffer() gives an array as its base.
bool is_buffer_owner(PyObject* base);
// An uninitialised array; from the pool if it is large. An object array holds nulls.
nb::object new_array(PyArray_Descr* dtype, const Shape& shape);
nb::object new_indices(size_t count);
nb::object to_indices(const std::vector<int64_t>& numbers);

template <typename Scalar, typename Value>
nb::object new_scalar(PyTypeObject& type, Value value) {
  nb::object scalar = checked(reinterpret_cast<PyObject*>(PyObject_New(Scalar, &type)));
  reinterpret_cast<Scalar*>(scalar.ptr())->obval = value;
  return scalar;
}

// Borrowed, and never freed.
PyArray_Descr* builtin_dtype(int type_number);

// Makes bytes objects. Large ones are filled together at the end, without the GIL.
class BytesMaker {
 public:
  nb::object make(View bytes);
  nb::object make_array(const View* strings, const Shape& shape);
  // Must be called before the results reach Python.
  void finish();

 private:
  struct Copy {
    uint8_t* to;
    View from;
  };
  std::vector<Copy> copies_;
  size_t bytes_ = 0;
};

}  // namespace feedline::python

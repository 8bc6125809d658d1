#include "python/support.h"

#include <cstdlib>
#include <unordered_set>

#include "base/byte_strings.h"
#include "base/rows.h"

namespace feedline::python {
namespace {

void release_buffer(PyObject* capsule) {
  Buffer::adopt(static_cast<Buffer::Header*>(PyCapsule_GetPointer(capsule, nullptr)));
}

nb::object array_over(void* data, PyArray_Descr* dtype, const Shape& shape) {
  Py_INCREF(dtype);
  return checked(PyArray_NewFromDescr(&PyArray_Type, dtype, shape.size(), shape.data(), nullptr,
                                      data, data ? NPY_ARRAY_CARRAY : 0, nullptr));
}

// glibc hands freed heap back to the system, and faults it in again for each batch of large bytes,
// until it has seen a large block being freed. This shows it one, as dropping a big array would.
void keep_freed_heap() {
#ifdef __GLIBC__
  [[maybe_unused]] static const bool done = [] {
    void* volatile block = std::malloc(16 << 20);
    std::free(block);
    return true;
  }();
#endif
}

// A hash of a string's length, start and end, in the high bits.
uint64_t hash_of_short(View bytes) {
  uint64_t mixed = bytes.size;
  if (bytes.size >= 4) {
    mixed +=
        uint64_t{load<uint32_t>(bytes.data)} << 32 | load<uint32_t>(bytes.data + bytes.size - 4);
  } else if (bytes.size) {
    mixed += bytes.data[0] << 8 | bytes.data[bytes.size / 2] << 16 |
             uint64_t{bytes.data[bytes.size - 1]} << 24;
  }
  return mixed * 0x9E3779B97F4A7C15;
}

void copy_cached(uint8_t* to, const uint8_t* from, size_t size) { std::memcpy(to, from, size); }

}  // namespace

Indices::Indices(nb::handle array) {
  PyArrayObject* numbers = as_array(array);
  if (!PyArray_Check(array.ptr()) || PyArray_NDIM(numbers) != 1 || !PyArray_ISSIGNED(numbers) ||
      PyArray_ITEMSIZE(numbers) != 8 || !PyArray_ISCARRAY(numbers)) {
    throw nb::type_error("expected a writable, contiguous vector of int64");
  }
  data = data_of<int64_t>(array);
  size = PyArray_DIM(numbers, 0);
}

Indices::Indices(nb::handle array, size_t bound) : Indices(array) {
  bool outside = false;
  for (size_t i = 0; i < size; ++i) outside |= static_cast<uint64_t>(data[i]) >= bound;
  if (outside) throw nb::index_error("an index is out of range");
}

std::vector<View> views_of(nb::handle strings) {
  std::vector<View> views;
  views.reserve(nb::len(strings));
  if (nb::isinstance<ByteStrings>(strings)) {
    for (const ByteString& item : nb::cast<const ByteStrings&>(strings))
      views.push_back(item.bytes);
    return views;
  }
  for (nb::handle record : nb::cast<nb::tuple>(strings)) {
    if (!PyBytes_Check(record.ptr())) throw nb::type_error("a record must be bytes");
    views.push_back(view_of_bytes(record));
  }
  return views;
}

const std::string* intern(const nb::bytes& path) {
  static auto* const paths = new std::unordered_set<std::string>;
  return &*paths->emplace(path.c_str(), path.size()).first;
}

nb::object wrap_buffer(Buffer buffer, PyArray_Descr* dtype, const Shape& shape) {
  nb::object array = array_over(buffer.data(), dtype, shape);
  nb::object owner = checked(PyCapsule_New(buffer.header(), nullptr, release_buffer));
  buffer.release();
  if (PyArray_SetBaseObject(as_array(array), owner.release().ptr())) throw nb::python_error();
  return array;
}

bool is_buffer_owner(PyObject* base) {
  return PyCapsule_CheckExact(base) && PyCapsule_GetDestructor(base) == release_buffer;
}

nb::object new_array(PyArray_Descr* dtype, const Shape& shape) {
  size_t size = PyDataType_ELSIZE(dtype);
  for (const npy_intp length : shape) size = checked_product(size, length);
  if (size <= 32 << 10 || PyDataType_REFCHK(dtype)) return array_over(nullptr, dtype, shape);
  return wrap_buffer(Buffer(size), dtype, shape);
}

nb::object new_indices(size_t count) {
  return new_array(builtin_dtype(NPY_INT64), {static_cast<npy_intp>(count)});
}

nb::object to_indices(const std::vector<int64_t>& numbers) {
  nb::object array = new_indices(numbers.size());
  copy_bytes(data_of(array), numbers.data(), numbers.size() * sizeof(int64_t));
  return array;
}

PyArray_Descr* builtin_dtype(int type_number) {
  PyArray_Descr* dtype = PyArray_DescrFromType(type_number);
  Py_DECREF(dtype);
  return dtype;
}

nb::object BytesMaker::make(View bytes) {
  const bool later = bytes.size >= 2048;
  const char* now = later ? nullptr : reinterpret_cast<const char*>(bytes.data);
  nb::object made = checked(PyBytes_FromStringAndSize(now, bytes.size));
  if (later) {
    copies_.push_back({reinterpret_cast<uint8_t*>(PyBytes_AS_STRING(made.ptr())), bytes});
    bytes_ += bytes.size;
  }
  return made;
}

nb::object BytesMaker::make_array(const View* strings, const Shape& shape) {
  nb::object array = new_array(builtin_dtype(NPY_OBJECT), shape);
  PyObject** items = data_of<PyObject*>(array);
  const npy_intp count = PyArray_SIZE(as_array(array));
  // Short strings are often a column's few categories, and equal ones can be the same object.
  constexpr int kRecentLog = 8;
  constexpr size_t kLongestShared = 24;
  constexpr npy_intp kTrial = 128;
  PyObject* recent[1 << kRecentLog] = {};
  npy_intp i = 0;
  for (npy_intp shared = 0; count >= kTrial && i < count && (i < kTrial || 4 * shared > i); ++i) {
    const View bytes = strings[i];
    if (bytes.size > kLongestShared) {
      Py_XSETREF(items[i], make(bytes).release().ptr());
      continue;
    }
    PyObject*& known = recent[hash_of_short(bytes) >> (64 - kRecentLog)];
    if (known && view_of_bytes(known).text() == bytes.text()) {
      ++shared;
      Py_INCREF(known);
    } else {
      known = make(bytes).release().ptr();
    }
    Py_XSETREF(items[i], known);
  }
  for (; i < count; ++i) {
    // Shuffled records lie far apart.
    if (i + 4 < count) prefetch(strings[i + 4].data, std::min<size_t>(strings[i + 4].size, 1024));
    Py_XSETREF(items[i], make(strings[i]).release().ptr());
  }
  return array;
}

void BytesMaker::finish() {
  if (bytes_ >= 1 << 20) keep_freed_heap();
  const ReleaseGil released(bytes_ >= kBytesWorthReleasing);
  const auto fill = bytes_ >= 2 << 20 ? copy_uncached : copy_cached;
  for (const Copy& copy : copies_) fill(copy.to, copy.from.data, copy.from.size);
  copies_.clear();
  bytes_ = 0;
}

}  // namespace feedline::python

// Lists and reads the tensors of a checkpoint that are stored whole, at little cost for each.
#include <fcntl.h>
#include <sys/stat.h>

#include <algorithm>
#include <optional>

#include "base/crc32c.h"
#include "base/wire.h"
#include "python/support.h"
#include "tensor/checkpoint_index.h"
#include "tensor/table_block.h"

namespace feedline::python {
namespace {

nb::object to_name(std::string_view name) {
  return checked(PyUnicode_DecodeUTF8(name.data(), name.size(), "surrogateescape"));
}

// Makes the tuples that describe tensors. Neighbours with one shape share its tuple.
class Describer {
 public:
  template <typename... Numbers>
  nb::object describe(const IndexEntry& entry, Numbers... more) {
    if (entry.shape != sizes_) {
      sizes_ = entry.shape;
      shape_ = checked(PyTuple_New(sizes_.size()));
      for (size_t i = 0; i < sizes_.size(); ++i) {
        PyTuple_SET_ITEM(shape_.ptr(), i, nb::int_(sizes_[i]).release().ptr());
      }
    }
    nb::object description = nb::make_tuple(entry.code, shape_, more...);
    PyObject_GC_UnTrack(description.ptr());  // numbers make no cycles
    return description;
  }

 private:
  std::vector<int64_t> sizes_;
  nb::object shape_ = nb::tuple();
};

nb::object list_v1(nb::handle meta) {
  const BorrowedBytes borrowed(meta);
  nb::dict whole;
  nb::list others;
  View version;
  Describer describer;
  const bool is_sound = wire::for_each_field(borrowed.view(), [&](const wire::Field& field) {
    if (field.tag >> 3 == 2) version = field.value;
    if (field.tag >> 3 != 1) return true;
    IndexEntry entry;
    if (!parse_v1_entry(field.value, entry) && entry.slices.size() == 1 &&
        std::all_of(entry.slices[0].begin(), entry.slices[0].end(),
                    [](const Extent& axis) { return axis.length == Extent::kWholeAxis; })) {
      const nb::object name = to_name(entry.name.text());
      if (!whole.contains(name)) return whole[name] = describer.describe(entry), true;
    }
    others.append(nb::bytes(field.value.data, field.value.size));
    return true;
  });
  if (!is_sound) throw nb::value_error("a field is cut off, or of no known type");
  return nb::make_tuple(whole, others, nb::bytes(version.data, version.size));
}

nb::object list_v2(nb::iterable blocks, uint64_t shards) {
  nb::dict whole, others;
  std::optional<std::string> last_key;
  Describer describer;
  for (nb::handle block : blocks) {
    const BorrowedBytes borrowed(block);
    const View bytes = borrowed.view();
    std::vector<TableEntry> rows;
    if (const char* problem = split_block(bytes, bytes.size, rows)) throw nb::value_error(problem);
    if (rows.empty()) continue;
    if (last_key && rows[0].key <= *last_key) throw nb::value_error("its keys are out of order");
    last_key = rows.back().key;
    for (const auto& [key, start, end] : rows) {
      const View message{bytes.data + start, end - start};
      IndexEntry entry;
      // The header's key is empty, and a slice's starts with a zero byte.
      if (key[0] && !parse_v2_entry(message, entry) && entry.slices.empty() &&
          entry.shard < shards) {
        whole[to_name(key)] =
            describer.describe(entry, entry.shard, entry.offset, entry.size, entry.checksum);
      } else {
        others[nb::bytes(key.data(), key.size())] = nb::bytes(message.data, message.size);
      }
    }
  }
  return nb::make_tuple(whole, others);
}

// The array for a description from list_v2, before it is filled.
struct Unread {
  Unread(const nb::tuple& description, nb::handle dtype)
      : offset(nb::cast<uint64_t>(description[3])),
        size(nb::cast<uint64_t>(description[4])),
        checksum(nb::cast<uint32_t>(description[5])) {
    if (!PyArray_DescrCheck(dtype.ptr())) return;
    auto* const type = reinterpret_cast<PyArray_Descr*>(dtype.ptr());
    uint64_t expected = PyDataType_ELSIZE(type);
    Shape shape;
    for (nb::handle length : nb::cast<nb::tuple>(description[1])) {
      shape.push_back(nb::cast<npy_intp>(length));
      expected *= shape.back();  // which a checked shape cannot overflow
    }
    if (expected != size || PyDataType_REFCHK(type)) return;
    Py_INCREF(type);
    array = checked(PyArray_Empty(shape.size(), shape.data(), type, 0));
  }

  bool is_sound() const { return masked_crc32c(data_of(array), size) == checksum; }

  uint64_t offset, size;
  uint32_t checksum;
  nb::object array = nb::none();  // None unless it holds numbers, and has the stated size
};

nb::object cut_small(nb::handle data, uint64_t start, nb::tuple description, nb::handle dtype) {
  const BorrowedBytes borrowed(data);
  const View bytes = borrowed.view();
  const Unread tensor(description, dtype);
  const uint64_t at = tensor.offset - start;
  if (tensor.array.is_none() || at > bytes.size || tensor.size > bytes.size - at) return nb::none();
  copy_bytes(data_of(tensor.array), bytes.data + at, tensor.size);
  return tensor.is_sound() ? tensor.array : nb::none();
}

bool fill(const Unread& tensor, const char* path) {
  const int descriptor = open(path, O_RDONLY | O_NONBLOCK | O_CLOEXEC);  // a pipe would block
  if (descriptor < 0) return false;
  const ssize_t got = pread(descriptor, data_of(tensor.array), tensor.size, tensor.offset);
  close(descriptor);
  return got == static_cast<ssize_t>(tensor.size) && tensor.is_sound();
}

nb::object read_small(nb::bytes path, nb::tuple description, nb::handle dtype, nb::bytes index) {
  const Unread tensor(description, dtype);
  if (tensor.array.is_none()) return nb::none();
  const char *const data_path = path.c_str(), *const index_path = index.c_str();
  struct stat status;
  bool is_read;
  {
    const ReleaseGil released;
    is_read = fill(tensor, data_path) && !stat(index_path, &status);
  }
  if (!is_read) return nb::none();
#ifdef __APPLE__
  const timespec times[] = {status.st_mtimespec, status.st_ctimespec};
#else
  const timespec times[] = {status.st_mtim, status.st_ctim};
#endif
  const int64_t stamp[] = {static_cast<int64_t>(status.st_ino),
                           status.st_size,
                           times[0].tv_sec,
                           times[0].tv_nsec,
                           times[1].tv_sec,
                           times[1].tv_nsec};
  return nb::make_tuple(tensor.array, nb::bytes(stamp, sizeof stamp));
}

}  // namespace

void bind_small_tensors(nb::module_& module) {
  using namespace nb::literals;
  module.def("list_v1", list_v1);
  module.def("list_v2", list_v2);
  module.def("cut_small_tensor", cut_small, "data"_a, "start"_a, "description"_a, "dtype"_a.none());
  module.def("read_small_tensor", read_small, "path"_a, "description"_a, "dtype"_a.none(),
             "index"_a);
}

}  // namespace feedline::python

// Tables' blocks, checkpoints' entries, and packed integers.
#include "base/varint.h"
#include "python/support.h"
#include "tensor/checkpoint_index.h"
#include "tensor/packed_integers.h"
#include "tensor/table_block.h"

namespace feedline::python {
namespace {

template <typename Item, typename Convert>
nb::object to_tuple(const std::vector<Item>& items, Convert&& convert) {
  nb::object tuple = checked(PyTuple_New(items.size()));
  for (size_t i = 0; i < items.size(); ++i) {
    PyTuple_SET_ITEM(tuple.ptr(), i, nb::object(convert(items[i])).release().ptr());
  }
  return tuple;
}

nb::dict split(nb::handle head, uint64_t size) {
  std::vector<TableEntry> entries;
  if (const char* problem = split_block(BorrowedBytes(head).view(), size, entries)) {
    throw nb::value_error(problem);
  }
  nb::dict places;
  for (const TableEntry& entry : entries) {
    places[nb::bytes(entry.key.data(), entry.key.size())] = nb::make_tuple(entry.start, entry.end);
  }
  return places;
}

nb::object split_index(nb::handle block) {
  const BorrowedBytes borrowed(block);
  const View bytes = borrowed.view();
  std::vector<TableEntry> entries;
  if (const char* problem = split_block(bytes, bytes.size, entries)) throw nb::value_error(problem);
  nb::list keys, offsets, sizes;
  for (const auto& [key, start, end] : entries) {
    const uint8_t *at = bytes.data + start, *const stop = bytes.data + end;
    uint64_t offset, size;
    if (!read_varint(at, stop, offset) || !read_varint(at, stop, size)) {
      throw nb::value_error("a number is cut off");
    }
    keys.append(nb::bytes(key.data(), key.size()));
    offsets.append(offset);
    sizes.append(size);
  }
  return nb::make_tuple(keys, offsets, sizes);
}

nb::object shape_of(const IndexEntry& entry) {
  return to_tuple(entry.shape, [](int64_t size) { return nb::int_(size); });
}

nb::object slices_of(const IndexEntry& entry) {
  return to_tuple(entry.slices, [](const std::vector<Extent>& slice) {
    return to_tuple(slice, [](const Extent& extent) -> nb::object {
      if (extent.length == Extent::kWholeAxis) return nb::none();
      return nb::make_tuple(extent.start, extent.length);
    });
  });
}

nb::object v1_entry(nb::handle message) {
  const BorrowedBytes borrowed(message);
  IndexEntry entry;
  const char* problem = parse_v1_entry(borrowed.view(), entry);
  const std::string name(entry.name.text());
  if (problem) {
    PyErr_SetObject(PyExc_ValueError,
                    nb::make_tuple(problem, nb::bytes(name.data(), name.size())).ptr());
    throw nb::python_error();
  }
  return nb::make_tuple(entry.code, shape_of(entry), slices_of(entry),
                        nb::bytes(name.data(), name.size()));
}

nb::object v2_entry(nb::handle message) {
  IndexEntry entry;
  if (const char* problem = parse_v2_entry(BorrowedBytes(message).view(), entry)) {
    throw nb::value_error(problem);
  }
  return nb::make_tuple(entry.code, shape_of(entry), slices_of(entry), entry.shard, entry.offset,
                        entry.size, entry.checksum);
}

// A contiguous array of integers, in the machine's byte order.
struct Integers {
  explicit Integers(nb::handle object) {
    PyArrayObject* array = as_array(object);
    if (!PyArray_Check(object.ptr()) || !PyArray_ISINTEGER(array) ||
        !PyArray_IS_C_CONTIGUOUS(array) || !PyArray_ISNOTSWAPPED(array)) {
      throw nb::type_error("expected a contiguous array of integers");
    }
    type = {static_cast<size_t>(PyArray_ITEMSIZE(array)), PyArray_ISSIGNED(array)};
    bytes = {data_of(object), static_cast<size_t>(PyArray_NBYTES(array))};
    count = bytes.size / type.size;
  }

  bool are_many() const { return count >= kBytesWorthReleasing / 4; }

  IntegerType type;
  View bytes;
  size_t count;
};

size_t size_when_packed(nb::handle array) {
  const Integers integers(array);
  const ReleaseGil released(integers.are_many());
  return packed_size(integers.type, integers.bytes);
}

nb::object pack(nb::handle array) {
  const Integers integers(array);
  // Room for the worst, since another thread could change the values after they were measured.
  Buffer buffer(checked_product(integers.count, kMaxVarintBytes) + kPackingSlack);
  npy_intp size;
  {
    const ReleaseGil released(integers.are_many());
    size = pack_integers(integers.type, integers.bytes, buffer.data()) - buffer.data();
  }
  return wrap_buffer(std::move(buffer), builtin_dtype(NPY_UINT8), {size});
}

nb::object unpack(nb::handle packed_object, nb::handle array) {
  const BorrowedBytes packed(packed_object);
  const Integers integers(array);
  const WritableBytes target(array);
  Unpacked done;
  {
    const ReleaseGil released(integers.are_many());
    done = unpack_integers(integers.type, packed.view(), target.data(), integers.count);
  }
  if (!done.is_sound) throw nb::value_error("a number is too large for its dtype");
  return nb::make_tuple(done.bytes, done.count);
}

nb::object cut_strings(nb::handle data, nb::handle length_array) {
  const BorrowedBytes borrowed(data);
  const Indices lengths(length_array);
  std::vector<View> strings(lengths.size);
  View rest = borrowed.view();
  for (size_t i = 0; i < lengths.size; ++i) {
    const size_t length = lengths.data[i];
    if (length > rest.size) throw nb::value_error("its strings' lengths do not add up");
    strings[i] = {rest.data, length};
    rest = {rest.data + length, rest.size - length};
  }
  if (rest.size) throw nb::value_error("its strings' lengths do not add up");
  BytesMaker maker;
  nb::object array = maker.make_array(strings.data(), {static_cast<npy_intp>(strings.size())});
  maker.finish();
  return array;
}

}  // namespace

void bind_checkpoints(nb::module_& module) {
  module.def("split_block", split);
  module.def("split_index", split_index);
  module.def("parse_v1_entry", v1_entry);
  module.def("parse_v2_entry", v2_entry);
  module.def("packed_size", size_when_packed);
  module.def("pack_integers", pack);
  module.def("unpack_integers", unpack);
  module.def("cut_strings", cut_strings);
}

}  // namespace feedline::python

// Encodes tables' blocks, and a checkpoint's small tensors at little cost for each.
#include <algorithm>

#include "base/crc32c.h"
#include "base/wire.h"
#include "python/support.h"
#include "tensor/packed_integers.h"
#include "tensor/tensor_proto.h"

namespace feedline::python {
namespace {

// Bytes that are built from the front.
struct Message {
  Message& raw(std::string_view more) { return bytes.append(more), *this; }

  template <typename T>
  Message& fixed(T number) {
    return raw({reinterpret_cast<const char*>(&number), sizeof number});
  }

  Message& varint(uint64_t number) {
    uint8_t spelled[kMaxVarintBytes];
    return raw(View{spelled, static_cast<size_t>(write_varint(spelled, number) - spelled)}.text());
  }

  Message& number(uint64_t field, uint64_t value) {
    return value ? varint(wire::tag(field, wire::kVarint)).varint(value) : *this;
  }

  Message& delimited(uint64_t field, std::string_view contents) {
    return varint(wire::tag(field, wire::kDelimited)).varint(contents.size()).raw(contents);
  }

  nb::bytes to_python() const { return nb::bytes(bytes.data(), bytes.size()); }

  std::string bytes;
};

std::string_view text_of(nb::handle bytes) {
  if (!PyBytes_Check(bytes.ptr())) throw nb::type_error("expected bytes");
  return view_of_bytes(bytes).text();
}

nb::object encode_block(nb::list entries, size_t first, size_t restart_interval, size_t enough) {
  Message block, restarts;
  std::string_view last_key;
  size_t at = first, until_restart = 0;
  for (; at < entries.size() && (at == first || block.bytes.size() < enough); ++at) {
    const nb::tuple entry = nb::cast<nb::tuple>(entries[at]);
    if (entry.size() != 2) throw nb::type_error("expected a key and a value");
    const std::string_view key = text_of(entry[0]), value = text_of(entry[1]);
    if (!until_restart--) {
      restarts.fixed<uint32_t>(block.bytes.size());
      last_key = {};
      until_restart = restart_interval - 1;
    }
    const size_t shared =
        std::mismatch(key.begin(), key.end(), last_key.begin(), last_key.end()).first - key.begin();
    block.varint(shared).varint(key.size() - shared).varint(value.size());
    block.raw(key.substr(shared)).raw(value);
    last_key = key;
  }
  if (at == first) restarts.fixed<uint32_t>(0);
  block.raw(restarts.bytes).fixed<uint32_t>(restarts.bytes.size() / 4).fixed<uint8_t>(0);
  const View summed = view_of(block.bytes);
  return nb::make_tuple(block.fixed(masked_crc32c(summed.data, summed.size)).to_python(), at);
}

nb::bytes encode_handle(uint64_t offset, uint64_t size) {
  return Message().varint(offset).varint(size).to_python();
}

// A copy of an array's values, as a checkpoint stores them, with its Shape.
struct Tensor {
  explicit Tensor(nb::handle object) : array(as_array(object)) {
    if (!PyArray_Check(object.ptr()) || !PyArray_ISNOTSWAPPED(array) ||
        PyDataType_REFCHK(PyArray_DESCR(array))) {
      throw nb::type_error("expected an array of numbers in the machine's byte order");
    }
    nb::object plain = nb::borrow(object);
    // A view can make any byte a bool.
    if (PyArray_ISBOOL(array)) plain = object.attr("view")("u1").attr("astype")("?");
    values = checked(PyArray_ToString(as_array(plain), NPY_CORDER));
    for (int axis = 0; axis < PyArray_NDIM(array); ++axis) {
      shape.delimited(2, Message().number(1, PyArray_DIM(array, axis)).bytes);
    }
  }

  PyArrayObject* array;
  nb::object values;
  Message shape;
};

nb::object encode_v2_tensor(uint64_t code, nb::handle array, uint64_t offset) {
  const Tensor tensor(array);
  const View data = view_of_bytes(tensor.values);
  Message entry;
  entry.number(1, code).delimited(2, tensor.shape.bytes).number(4, offset).number(5, data.size);
  entry.varint(wire::tag(6, wire::kFixed32)).fixed(masked_crc32c(data.data, data.size));
  return nb::make_tuple(tensor.values, entry.to_python());
}

nb::object encode_v1_tensor(nb::handle name, uint64_t code, nb::handle array, bool is_raw) {
  const Tensor tensor(array);
  View data = view_of_bytes(tensor.values);
  std::vector<uint8_t> packed;
  if (!is_raw) {
    const IntegerType type{static_cast<size_t>(PyArray_ITEMSIZE(tensor.array)),
                           PyArray_ISSIGNED(tensor.array)};
    if (type.size != tensor_type(code).size) throw nb::type_error("the DataType does not fit");
    packed.resize(packed_size(type, data) + kPackingSlack);
    data = {packed.data(),
            static_cast<size_t>(pack_integers(type, data, packed.data()) - packed.data())};
  }
  Message extents, values, slice, description;
  for (int axis = 0; axis < PyArray_NDIM(tensor.array); ++axis) extents.delimited(1, {});
  if (data.size) values.delimited(tensor_type(code).field, data.text());
  slice.delimited(1, text_of(name)).delimited(2, extents.bytes).delimited(3, values.bytes);
  description.delimited(1, text_of(name)).delimited(2, tensor.shape.bytes).number(3, code);
  description.delimited(4, extents.bytes);
  return nb::make_tuple(Message().delimited(2, slice.bytes).to_python(),
                        Message().delimited(1, description.bytes).to_python());
}

}  // namespace

void bind_checkpoint_writing(nb::module_& module) {
  module.def("encode_block", encode_block);
  module.def("encode_handle", encode_handle);
  module.def("encode_v1_tensor", encode_v1_tensor);
  module.def("encode_v2_tensor", encode_v2_tensor);
}

}  // namespace feedline::python

// From serialized TensorProtos to arrays and strings.
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include <algorithm>
#include <stdexcept>

#include "base/byte_strings.h"
#include "python/support.h"
#include "tensor/tensor_proto.h"

namespace feedline::python {
namespace {

// Code, dtype, shape with -1 for an unknown size, and whether its strings are `str`.
using Part = std::tuple<uint32_t, nb::object, std::optional<std::vector<int64_t>>, bool>;
using Leaf = std::pair<Wrapping, std::vector<Part>>;
// The row, the leaf, and what is wrong.
using Problem = std::tuple<size_t, size_t, std::string>;

// The most values that a stacked column may spend on filling its failed rows.
constexpr size_t kMostFillerValues = 1 << 20;

PyArray_Descr* dtype_for(TensorType type, nb::handle dtype) {
  auto* descr = reinterpret_cast<PyArray_Descr*>(dtype.ptr());
  if (!PyArray_DescrCheck(dtype.ptr()) ||
      (type.size ? PyDataType_ELSIZE(descr) != type.size || PyDataType_REFCHK(descr)
                 : descr->type_num != NPY_OBJECT)) {
    throw nb::value_error("the code does not fit the dtype");
  }
  return descr;
}

std::string describe_shape(const int64_t* sizes, size_t rank) {
  std::string text;
  for (size_t axis = 0; axis < rank; ++axis) {
    text += (axis ? ", " : "") + (sizes[axis] < 0 ? "None" : std::to_string(sizes[axis]));
  }
  return "(" + text + (rank == 1 ? ",)" : ")");
}

// One tensor of each of many elements. A row that failed stays without a type.
class ParsedColumn {
 public:
  ParsedColumn(const Part& part, size_t rows)
      : type_(tensor_type(std::get<0>(part))),
        dtype_(dtype_for(type_, std::get<1>(part))),
        wanted_(std::get<2>(part)),
        is_text_(std::get<3>(part)),
        tensors_(rows) {}

  // Needs no GIL. Returns what is wrong, or nothing.
  std::string parse(size_t row, View message, bool may_repeat = false) {
    ParsedTensor& tensor = tensors_[row];
    if (model_ && repeats_model(message)) {
      tensor = *model_;
      tensor.message = message;
      tensor.content.data = message.end() - tensor.content.size;
      return {};
    }
    std::string problem = parse_tensor(message, may_repeat, tensor, sizes_);
    if (problem.empty()) problem = misfit(tensor);
    if (!problem.empty()) {
      tensor = {};
      return problem;
    }
    is_even_ &= !model_ || (tensor.rank == model_->rank &&
                            std::equal(shape(tensor), shape(tensor) + tensor.rank, shape(*model_)));
    model_ = &tensor;
    return {};
  }

  // Whether the rows have one shape, and stacking them wastes little on those that failed.
  bool is_even() const {
    if (!model_ || !is_even_ || model_->rank >= kMostAxes) return false;
    if (model_->count <= 1 || model_->count <= kMostFillerValues / tensors_.size()) return true;
    const auto has_failed = [](const ParsedTensor& tensor) { return !tensor.type.code; };
    const size_t failed = std::count_if(tensors_.begin(), tensors_.end(), has_failed);
    return failed <= kMostFillerValues / model_->count;
  }
  bool is_of_single_bytes() const { return is_even() && !type_.size && !model_->rank && !is_text_; }

  // Throws if the values that a row only implies would take over `limit` bytes.
  void limit_implied(size_t row, uint64_t limit) const {
    const ParsedTensor& tensor = tensors_[row];
    const uint64_t bytes = tensor.implied * (type_.size ? type_.size : sizeof(PyObject*));
    if (bytes <= limit) return;
    throw std::overflow_error("the tensor lists " + std::to_string(tensor.count - tensor.implied) +
                              " value(s) for the shape " +
                              describe_shape(shape(tensor), tensor.rank) +
                              ", and the rest would take " + std::to_string(bytes) + " bytes");
  }

  // The strings where they lie, in every `step`-th of `records`.
  ByteStrings spans(const ByteStrings& records, size_t first, size_t step) const {
    ByteStrings strings;
    strings.reserve(tensors_.size());
    for (size_t row = 0; row < tensors_.size(); ++row) {
      View bytes;
      if (tensors_[row].type.code) read_strings(tensors_[row], &bytes);
      strings.push_back({bytes, records[first + row * step].owner, {}});
    }
    return strings;
  }

  nb::object stacked() {
    Shape sizes{static_cast<npy_intp>(tensors_.size())};
    sizes.insert(sizes.end(), shape(*model_), shape(*model_) + model_->rank);
    nb::object array = new_array(dtype_, sizes);
    const size_t row_bytes = model_->count * PyDataType_ELSIZE(dtype_);
    for (size_t row = 0; row < tensors_.size(); ++row) {
      uint8_t* to = data_of(array) + row * row_bytes;
      if (tensors_[row].type.code) {
        fill(row, to);
      } else if (type_.size) {
        std::fill_n(to, row_bytes, 0);
      } else {
        std::generate_n(reinterpret_cast<PyObject**>(to), model_->count,
                        [] { return Py_NewRef(Py_None); });
      }
    }
    return array;
  }

  // An array for each row, or None if it failed.
  nb::list separate() {
    nb::list arrays;
    for (size_t row = 0; row < tensors_.size(); ++row) {
      const ParsedTensor& tensor = tensors_[row];
      nb::object array = nb::none();
      if (tensor.type.code) {
        array = new_array(dtype_, Shape(shape(tensor), shape(tensor) + tensor.rank));
        fill(row, data_of(array));
        if (!tensor.rank) scalars_.push_back(row);
      }
      arrays.append(array);
    }
    return arrays;
  }

  // Must be called before the arrays reach Python.
  void finish(nb::handle result) {
    strings_.finish();
    {
      const ReleaseGil released(pending_bytes_ >= kBytesWorthReleasing);
      for (const auto& [row, to] : pending_) read_numbers(tensors_[row], to);
    }
    for (const size_t row : scalars_) result[row] = nb::object(result[row])[nb::tuple()];
  }

  std::vector<size_t> invalid_text;

 private:
  const int64_t* shape(const ParsedTensor& tensor) const {
    return sizes_.data() + tensor.first_axis;
  }

  // Whether it differs from the last good message only in its numbers, as most do.
  bool repeats_model(View message) const {
    const View model = model_->message, content = model_->content;
    return type_.size && message.size == model.size && content.size &&
           content.end() == model.end() &&
           !std::memcmp(message.data, model.data, model.size - content.size);
  }

  std::string misfit(const ParsedTensor& tensor) const {
    if (tensor.type.code != type_.code) {
      return "its DataType is " + std::to_string(tensor.type.code) + ", not " +
             std::to_string(type_.code);
    }
    const auto fits = [](int64_t wanted, int64_t size) { return wanted < 0 || wanted == size; };
    const int64_t* sizes = shape(tensor);
    if (!wanted_ ||
        std::equal(wanted_->begin(), wanted_->end(), sizes, sizes + tensor.rank, fits)) {
      return {};
    }
    return "its shape is " + describe_shape(sizes, tensor.rank) + ", not " +
           describe_shape(wanted_->data(), wanted_->size());
  }

  void fill(size_t row, uint8_t* to) {
    ParsedTensor tensor = tensors_[row];
    if (type_.size) {
      pending_.emplace_back(row, to);
      pending_bytes_ += tensor.count * type_.size;
      return;
    }
    // Implied strings share one object, however long it is.
    const size_t shared = tensor.implied - (tensor.implied && tensor.implied == tensor.count);
    tensor.count -= shared;
    views_.resize(tensor.count);
    read_strings(tensor, views_.data());
    auto* items = reinterpret_cast<PyObject**>(to);
    for (const View bytes : views_) {
      *items++ = (is_text_ ? to_text(row, bytes) : strings_.make(bytes)).release().ptr();
    }
    std::generate_n(items, shared, [&] { return Py_NewRef(items[-1]); });
  }

  nb::object to_text(size_t row, View bytes) {
    PyObject* text = PyUnicode_DecodeUTF8(bytes.text().data(), bytes.size, "surrogatepass");
    if (text || !PyErr_ExceptionMatches(PyExc_UnicodeDecodeError)) return checked(text);
    PyErr_Clear();
    invalid_text.push_back(row);
    return nb::none();
  }

  TensorType type_;
  PyArray_Descr* dtype_;
  std::optional<std::vector<int64_t>> wanted_;
  bool is_text_, is_even_ = true;
  std::vector<ParsedTensor> tensors_;
  std::vector<int64_t> sizes_;
  const ParsedTensor* model_ = nullptr;
  std::vector<std::pair<size_t, uint8_t*>> pending_;
  size_t pending_bytes_ = 0;
  std::vector<size_t> scalars_;
  std::vector<View> views_;
  BytesMaker strings_;
};

void parse_leaf(const ByteStrings& records, size_t leaf, size_t width, Wrapping wrapping,
                std::vector<ParsedColumn>& columns, std::vector<Problem>& problems) {
  ParsedVariant variant;
  for (size_t row = 0; row < records.size() / width; ++row) {
    const View message = records[row * width + leaf].bytes;
    std::string problem;
    if (wrapping == Wrapping::kNone) {
      problem = columns[0].parse(row, message);
    } else if ((problem = unwrap_variant(message, variant)).empty()) {
      const size_t rank = wrapping == Wrapping::kSparse ? 1 : 0;
      if (variant.shape.size() != rank || variant.tensors.size() != columns.size()) {
        problem = "it has other parts";
      }
      for (size_t part = 0; problem.empty() && part < columns.size(); ++part) {
        problem = columns[part].parse(row, variant.tensors[part]);
      }
    }
    if (!problem.empty()) problems.emplace_back(row, leaf, std::move(problem));
  }
}

nb::object decode_elements(const ByteStrings& records, const std::vector<Leaf>& leaves) {
  const size_t width = leaves.size();
  if (!width || records.size() % width) throw nb::value_error("the records make no whole elements");
  std::vector<std::vector<ParsedColumn>> columns(width);
  for (size_t leaf = 0; leaf < width; ++leaf) {
    const size_t parts = leaves[leaf].second.size();
    if (leaves[leaf].first == Wrapping::kNone && parts != 1)
      throw nb::value_error("it needs one part");
    for (const Part& part : leaves[leaf].second) {
      columns[leaf].emplace_back(part, records.size() / width);
    }
  }
  const auto is_wrapped = [&](size_t leaf) { return leaves[leaf].first != Wrapping::kNone; };
  std::vector<Problem> problems;
  {
    const ReleaseGil released(records.total_bytes() >= kBytesWorthReleasing);
    for (size_t leaf = 0; leaf < width; ++leaf) {
      parse_leaf(records, leaf, width, leaves[leaf].first, columns[leaf], problems);
    }
  }
  nb::list results;
  for (size_t leaf = 0; leaf < width; ++leaf) {
    nb::list parts;
    for (ParsedColumn& column : columns[leaf]) {
      if (!is_wrapped(leaf) && column.is_of_single_bytes()) {
        parts.append(column.spans(records, leaf, width));
        continue;
      }
      const nb::object part =
          !is_wrapped(leaf) && column.is_even() ? column.stacked() : column.separate();
      column.finish(part);
      parts.append(part);
      for (const size_t row : column.invalid_text)
        problems.emplace_back(row, leaf, "it is no UTF-8");
    }
    results.append(parts);
  }
  return nb::make_tuple(results, problems);
}

nb::object split_variant(const ByteStrings& records, size_t index) {
  if (index >= records.size()) throw nb::index_error("the index is out of range");
  ParsedVariant variant;
  const std::string problem = unwrap_variant(records[index].bytes, variant);
  if (!problem.empty()) throw nb::value_error(problem.c_str());
  ByteStrings tensors;
  for (const View tensor : variant.tensors) tensors.push_back({tensor, records[index].owner, {}});
  return nb::make_tuple(variant.shape, std::move(tensors));
}

nb::object decode_tensor(nb::bytes message, const Part& part, uint64_t max_implied_bytes) {
  ParsedColumn column(part, 1);
  const std::string problem = column.parse(0, view_of_bytes(message), true);
  if (!problem.empty()) throw nb::value_error(problem.c_str());
  column.limit_implied(0, max_implied_bytes);
  const nb::list arrays = column.separate();
  column.finish(arrays);
  return arrays[0];
}

nb::object decode_values(nb::handle message_object, uint32_t code, nb::handle dtype, size_t count) {
  const BorrowedBytes message(message_object);
  const TensorType type = tensor_type(code);
  PyArray_Descr* descr = dtype_for(type, dtype);
  ParsedTensor tensor;
  const std::string problem = parse_values(message.view(), type, count, tensor);
  if (!problem.empty()) throw nb::value_error(problem.c_str());
  const Shape shape{static_cast<npy_intp>(count)};
  if (type.size) {
    nb::object array = new_array(descr, shape);
    read_numbers(tensor, data_of(array));
    return array;
  }
  std::vector<View> strings(count);
  read_strings(tensor, strings.data());
  BytesMaker maker;
  nb::object array = maker.make_array(strings.data(), shape);
  maker.finish();
  return array;
}

}  // namespace

void bind_tensor_decoding(nb::module_& module) {
  module.def("decode_elements", decode_elements);
  module.def("split_variant", split_variant);
  module.def("decode_tensor", decode_tensor);
  module.def("decode_values", decode_values);
  module.def("listing_field", [](uint64_t code) { return int{tensor_type(code).field}; });
}

}  // namespace feedline::python

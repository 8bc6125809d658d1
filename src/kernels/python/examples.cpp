// Parsing Examples into NumPy values, and serializing them.
#include <nanobind/stl/optional.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include <algorithm>
#include <deque>
#include <memory>

#include "example/example_encoder.h"
#include "example/example_parser.h"
#include "example/spans.h"
#include "python/parsed.h"

namespace feedline::python {
namespace {

// Name, key, kind, layout, shape and filler.
using Request = std::tuple<nb::object, nb::bytes, Kind, Layout, Shape, std::optional<nb::bytes>>;

std::vector<FeatureRequest> to_kernel_requests(const std::vector<Request>& requests,
                                               const BucketCounts& counts) {
  std::vector<FeatureRequest> converted;
  for (const auto& [name, key, kind, layout, shape, filler] : requests) {
    size_t width = 1;
    for (const npy_intp length : shape) width = checked_product(width, length);
    converted.push_back({to_string(key), kind, layout, width,
                         filler ? std::optional(to_string(*filler)) : std::nullopt});
  }
  for (const auto& [index, count] : counts) converted.at(index).buckets = Buckets(count);
  return converted;
}

// What stands for an object array whose strings stay in their records.
struct SpanArray {
  nb::object strings, shape;
};

class Parser {
 public:
  Parser(const std::vector<Request>& requests, const BucketCounts& counts)
      : parser_(to_kernel_requests(requests, counts)) {
    for (const auto& [name, key, stored_kind, layout, shape, filler] : requests) {
      const Kind kind = parser_.requests()[names_.size()].column_kind();
      const bool is_number = layout == Layout::kFixed && shape.empty() && kind != Kind::kBytes;
      (!is_number ? others_ : kind == Kind::kFloat ? floats_ : ints_).push_back(names_.size());
      names_.push_back(name);
      shapes_.push_back(shape);
      blank_result_[names_.back()] = nb::none();
    }
  }

  nb::list parse_batches(nb::tuple inputs, const std::vector<size_t>& as_spans) const {
    for (const size_t index : as_spans) {
      if (parser_.requests().at(index).column_kind() != Kind::kBytes)
        throw nb::type_error("not strings");
    }
    std::vector<std::vector<View>> records;
    std::vector<const ByteStrings*> owned;  // null for `bytes`, which no span can keep alive
    size_t work = 0;
    for (nb::handle input : inputs) {
      owned.push_back(nb::isinstance<ByteStrings>(input) ? nb::inst_ptr<ByteStrings>(input)
                                                         : nullptr);
      for (const View record : records.emplace_back(views_of(input))) work += record.size + 64;
    }
    std::vector<ParsedBatch> batches(records.size());
    std::vector<std::vector<ByteStrings>> spans(records.size());
    {
      const ReleaseGil released(work >= kBytesWorthReleasing);
      for (size_t i = 0; i < batches.size(); ++i) {
        parser_.parse(records[i].data(), records[i].size(), batches[i]);
        if (owned[i] && !batches[i].omits_wide) {
          spans[i] = spans_of(parser_, batches[i], as_spans, *owned[i]);
        }
      }
    }
    nb::list results;
    BytesMaker maker;
    for (size_t i = 0; i < batches.size(); ++i) {
      ParsedBatch& batch = batches[i];
      std::vector<ByteStrings*> spans_by_request(names_.size());
      for (size_t at = 0; at < spans[i].size(); ++at)
        spans_by_request[as_spans[at]] = &spans[i][at];
      nb::list failures;
      for (const ParseFailure& failure : batch.failures) failures.append(describe(failure));
      const auto column = [&](size_t index) {
        return batch_value(batch, index, spans_by_request[index], maker);
      };
      results.append(nb::make_tuple(make_dict(column), failures));
    }
    maker.finish();
    return results;
  }

  nb::object parse_single(nb::bytes record) {
    // Taken out while in use, because another thread may call as soon as Python code runs.
    std::unique_ptr<Single> single = std::move(spare_);
    if (!single) single = std::make_unique<Single>(blank_result_);
    const View view = view_of_bytes(record);
    parser_.parse(&view, 1, single->batch);
    const std::vector<ParseFailure>& failures = single->batch.failures;
    nb::object result = failures.empty() ? single_dict(*single) : describe(failures[0]);
    spare_ = std::move(single);
    return result;
  }

 private:
  // What one call of `parse_single` leaves for the next. Copying a dict is several times as quick
  // as filling one, and a scalar that only `numbers` still has can take a new value.
  struct Single {
    explicit Single(nb::handle blank)
        : numbers(checked(PyDict_Copy(blank.ptr()))), scalars(nb::len(blank)) {}

    ParsedBatch batch;
    nb::object numbers;
    std::vector<PyObject*> scalars;  // those in `numbers`, by request
  };

  nb::object single_dict(Single& single) const {
    for (const size_t index : floats_)
      renew<PyFloatScalarObject>(single, index, PyFloatArrType_Type);
    for (const size_t index : ints_) renew<PyLongScalarObject>(single, index, PyLongArrType_Type);
    nb::object dict = checked(PyDict_Copy(single.numbers.ptr()));
    BytesMaker maker;
    for (const size_t index : others_) put(dict, index, single_value(single.batch, index, maker));
    maker.finish();
    return dict;
  }

  template <typename Scalar>
  void renew(Single& single, size_t index, PyTypeObject& type) const {
    const auto value = *single.batch.columns[index].values.data<decltype(Scalar::obval)>();
    PyObject*& scalar = single.scalars[index];
    if (scalar && Py_REFCNT(scalar) == 1) {
      reinterpret_cast<Scalar*>(scalar)->obval = value;
    } else {
      const nb::object fresh = new_scalar<Scalar>(type, value);
      put(single.numbers, index, fresh);
      scalar = fresh.ptr();
    }
  }

  void put(nb::handle dict, size_t index, nb::handle value) const {
    if (PyDict_SetItem(dict.ptr(), names_[index].ptr(), value.ptr())) throw nb::python_error();
  }

  template <typename Value>
  nb::object make_dict(Value&& value) const {
    nb::object dict = checked(PyDict_Copy(blank_result_.ptr()));
    for (size_t index = 0; index < names_.size(); ++index) put(dict, index, value(index));
    return dict;
  }

  // `leading` axes, then the feature's own.
  Shape shape_of(size_t index, std::initializer_list<size_t> leading) const {
    Shape shape(leading.begin(), leading.end());
    shape.insert(shape.end(), shapes_[index].begin(), shapes_[index].end());
    return shape;
  }

  size_t steps_in(size_t index, size_t count) const {
    return count / std::max<size_t>(parser_.requests()[index].width, 1);
  }

  nb::object to_array(ParsedColumn& column, size_t index, const Shape& shape,
                      BytesMaker& maker) const {
    return feature_array(std::move(column.values), parser_.requests()[index].column_kind(), shape,
                         maker);
  }

  // `spans` is null unless the column's strings are to stay in their records.
  nb::object batch_value(ParsedBatch& batch, size_t index, ByteStrings* spans,
                         BytesMaker& maker) const {
    ParsedColumn& column = batch.columns[index];
    if (batch.omits_wide && parser_.requests()[index].is_wide()) return nb::none();
    const auto values = [&](std::initializer_list<size_t> leading) -> nb::object {
      const Shape shape = shape_of(index, leading);
      if (!spans) return to_array(column, index, shape, maker);
      return nb::cast(SpanArray{nb::cast(std::move(*spans)), nb::tuple(nb::cast(shape))});
    };
    const Layout layout = parser_.requests()[index].layout;
    if (layout == Layout::kFixed) return values({batch.rows});
    if (layout == Layout::kPadded) return values({batch.rows, steps_in(index, column.longest)});
    int64_t* splits = column.splits.data<int64_t>();
    if (parser_.requests()[index].width > 1) {
      for (size_t row = 0; row <= batch.rows; ++row) splits[row] = steps_in(index, splits[row]);
    }
    return nb::make_tuple(values({steps_in(index, column.count)}),
                          wrap_buffer(std::move(column.splits), builtin_dtype(NPY_INT64),
                                      {static_cast<npy_intp>(batch.rows + 1)}));
  }

  nb::object single_value(ParsedBatch& batch, size_t index, BytesMaker& maker) const {
    ParsedColumn& column = batch.columns[index];
    const FeatureRequest& request = parser_.requests()[index];
    if (request.layout != Layout::kFixed) {
      return to_array(column, index, shape_of(index, {steps_in(index, column.count)}), maker);
    }
    if (!shapes_[index].empty()) return to_array(column, index, shapes_[index], maker);
    return maker.make(*column.values.data<View>());
  }

  ExampleParser parser_;
  std::vector<nb::object> names_;
  std::vector<Shape> shapes_;
  nb::dict blank_result_;
  std::vector<size_t> floats_, ints_, others_;  // the requests for one number, and the rest
  std::unique_ptr<Single> spare_;
};

// `values` is None, a tuple of bytes, or a contiguous float32 or int64 array.
FeatureEncoder encoder_for(nb::handle values, std::deque<std::vector<View>>& strings) {
  if (values.is_none()) return {Kind::kNone, nullptr, 0};
  if (!PyArray_Check(values.ptr())) {
    const std::vector<View>& views = strings.emplace_back(views_of(values));
    return {Kind::kBytes, views.data(), views.size()};
  }
  PyArrayObject* array = as_array(values);
  for (const Kind kind : {Kind::kFloat, Kind::kInt64}) {
    if (PyArray_ISCARRAY_RO(array) && PyArray_EquivTypes(PyArray_DESCR(array), dtype_of(kind))) {
      return {kind, PyArray_DATA(array), static_cast<size_t>(PyArray_SIZE(array))};
    }
  }
  throw nb::type_error("expected a contiguous float32 or int64 array");
}

nb::object encode_feature(nb::handle values) {
  std::deque<std::vector<View>> strings;
  const FeatureEncoder encoder = encoder_for(values, strings);
  nb::object encoded = checked(PyBytes_FromStringAndSize(nullptr, encoder.size()));
  encoder.write(reinterpret_cast<uint8_t*>(PyBytes_AS_STRING(encoded.ptr())));
  return encoded;
}

// Keeps the GIL, so that no array changes between being measured and being written.
nb::object encode_example(nb::list features) {
  std::deque<std::vector<View>> strings;
  std::vector<ExampleEntry> entries;
  for (nb::handle feature : features) {
    const auto pair = nb::cast<nb::tuple>(feature);
    entries.push_back({view_of_bytes(nb::cast<nb::bytes>(pair[0])), encoder_for(pair[1], strings)});
  }
  nb::object encoded = checked(PyBytes_FromStringAndSize(nullptr, example_size(entries)));
  write_example(entries, reinterpret_cast<uint8_t*>(PyBytes_AS_STRING(encoded.ptr())));
  return encoded;
}

}  // namespace

void bind_examples(nb::module_& module) {
  nb::enum_<Kind>(module, "Kind")
      .value("NONE", Kind::kNone)
      .value("BYTES", Kind::kBytes)
      .value("FLOAT", Kind::kFloat)
      .value("INT64", Kind::kInt64);
  nb::enum_<Layout>(module, "Layout")
      .value("FIXED", Layout::kFixed)
      .value("LIST", Layout::kList)
      .value("PADDED", Layout::kPadded);
  nb::enum_<ParseFault>(module, "ParseFault")
      .value("NOT_AN_EXAMPLE", ParseFault::kNotAnExample)
      .value("MALFORMED_FEATURE", ParseFault::kMalformedFeature)
      .value("MISSING", ParseFault::kMissing)
      .value("WRONG_KIND", ParseFault::kWrongKind)
      .value("WRONG_COUNT", ParseFault::kWrongCount);
  nb::class_<SpanArray>(module, "SpanArray")
      .def_ro("strings", &SpanArray::strings)
      .def_ro("shape", &SpanArray::shape);
  nb::class_<Parser>(module, "ExampleParser")
      .def(nb::init<const std::vector<Request>&, const BucketCounts&>())
      .def("parse_batches", &Parser::parse_batches)
      .def("parse_single", &Parser::parse_single);
  module.def("encode_feature", encode_feature, nb::arg().none());
  module.def("encode_example", encode_example);
}

}  // namespace feedline::python

// What the parsers of Examples and of feature lists give to Python.
#pragma once

#include "example/example_parser.h"
#include "python/support.h"

namespace feedline::python {

inline PyArray_Descr* dtype_of(Kind kind) {
  return builtin_dtype(kind == Kind::kFloat ? NPY_FLOAT32 : NPY_INT64);
}

// Takes the buffer if it holds numbers.
inline nb::object feature_array(Buffer&& values, Kind kind, const Shape& shape, BytesMaker& maker) {
  if (kind == Kind::kBytes) return maker.make_array(values.data<View>(), shape);
  return wrap_buffer(std::move(values), dtype_of(kind), shape);
}

inline nb::object describe(const ParseFailure& failure) {
  return nb::make_tuple(failure.row, failure.fault, failure.request, failure.found_kind,
                        failure.found_count);
}

}  // namespace feedline::python

// What the bindings of the parsers share.
#pragma once

#include <tuple>

#include "example/example_parser.h"
#include "python/support.h"

namespace feedline::python {

// A request's number, and how many buckets to hash its string to.
using BucketCounts = std::vector<std::tuple<size_t, uint64_t>>;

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

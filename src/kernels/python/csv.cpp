// Splitting, surveying and parsing CSV records.
#include <nanobind/stl/array.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include "csv/csv_parser.h"
#include "python/parsed.h"

namespace feedline::python {
namespace {

// Delimiter, whether quotes count, decimal point, and the text of a missing value.
using Dialect = std::tuple<uint8_t, bool, uint8_t, nb::bytes>;
// Field, dtype (None for a cell that must be empty), whether that is a guess, and filler.
using Request = std::tuple<size_t, nb::object, bool, std::optional<nb::bytes>>;

CsvDialect to_dialect(const Dialect& dialect) {
  const auto& [delimiter, quoted, point, missing] = dialect;
  return {delimiter, quoted, point, to_string(missing)};
}

PyArray_Descr* as_dtype(nb::handle dtype) {
  if (!PyArray_DescrCheck(dtype.ptr())) throw nb::type_error("expected a dtype");
  return reinterpret_cast<PyArray_Descr*>(dtype.ptr());
}

CellRequest to_request(const Request& request) {
  const auto& [field, dtype, is_guessed, filler] = request;
  if (dtype.is_none()) return {field, CellType::kNothing, 1, false, std::nullopt};
  const size_t type = std::string_view("iufbO").find(as_dtype(dtype)->kind);  // as in CellType
  if (type == std::string_view::npos) throw nb::type_error("no cell has that dtype");
  return {field, static_cast<CellType>(type),
          static_cast<size_t>(PyDataType_ELSIZE(as_dtype(dtype))), is_guessed,
          filler ? std::optional(to_string(*filler)) : std::nullopt};
}

std::vector<CellRequest> to_requests(const std::vector<Request>& requests,
                                     const BucketCounts& counts) {
  std::vector<CellRequest> converted;
  for (const Request& request : requests) converted.push_back(to_request(request));
  for (const auto& [index, count] : counts) converted.at(index).buckets = Buckets(count);
  return converted;
}

View without_line_ends(View line) {
  const auto is_end = [](uint8_t byte) { return byte == '\n' || byte == '\r'; };
  while (line.size && is_end(*line.data)) ++line.data, --line.size;
  while (line.size && is_end(line.end()[-1])) --line.size;
  return line;
}

class RowParser {
 public:
  RowParser(const Dialect& dialect, const std::vector<Request>& requests, size_t fewest,
            size_t most, const BucketCounts& counts)
      : parser_(to_dialect(dialect), to_requests(requests, counts), fewest, most) {
    for (const Request& request : requests) dtypes_.push_back(std::get<1>(request));
  }

  nb::object parse(const ByteStrings& records) const {
    std::vector<CsvFailure> failures;
    std::vector<CsvColumn> columns;
    {
      // A byte of CSV is several times the work of a byte that is only copied.
      const ReleaseGil released(4 * records.total_bytes() >= kBytesWorthReleasing);
      columns = parser_.parse(records, failures);
    }
    nb::list values, described;
    const Shape shape{static_cast<npy_intp>(records.size())};
    for (size_t index = 0; index < columns.size(); ++index) {
      const CellRequest& request = parser_.requests()[index];
      if (request.gives_strings()) {
        values.append(std::move(columns[index].strings));
      } else if (request.type != CellType::kNothing) {
        auto* dtype = request.buckets ? builtin_dtype(NPY_INT64) : as_dtype(dtypes_[index]);
        values.append(wrap_buffer(std::move(columns[index].numbers), dtype, shape));
      }
    }
    for (const auto& [row, fault, field] : failures)
      described.append(nb::make_tuple(row, fault, field));
    return nb::make_tuple(values, described);
  }

  // For `decode_csv`: an array of `shape` for each column, or a list of the first failure's facts.
  nb::object decode(nb::tuple lines, const Shape& shape, bool ignores_rest) const {
    ByteStrings records;
    for (const View line : views_of(lines))
      records.push_back({without_line_ends(line), nullptr, {}});
    if (PyArray_MultiplyList(shape.data(), shape.size()) != npy_intp(records.size())) {
      throw nb::value_error("the shape does not fit the records");
    }
    std::vector<CsvFailure> failures;
    std::vector<CsvColumn> columns;
    {
      const ReleaseGil released(4 * records.total_bytes() >= kBytesWorthReleasing);
      columns = parser_.parse(records, failures, ignores_rest);
    }
    if (!failures.empty()) {
      return nb::list(nb::make_tuple(failures[0].row, failures[0].fault, failures[0].field));
    }
    BytesMaker maker;
    nb::list values;
    for (size_t index = 0; index < columns.size(); ++index) {
      CsvColumn& column = columns[index];
      PyArray_Descr* dtype = as_dtype(dtypes_[index]);
      if (parser_.requests()[index].type != CellType::kString) {
        values.append(shape.empty() ? checked(PyArray_Scalar(column.numbers.data(), dtype, nullptr))
                                    : wrap_buffer(std::move(column.numbers), dtype, shape));
        continue;
      }
      std::vector<View> cells;
      for (const ByteString& cell : column.strings) cells.push_back(cell.bytes);
      values.append(shape.empty() ? maker.make(cells[0]) : maker.make_array(cells.data(), shape));
    }
    maker.finish();
    return nb::tuple(values);
  }

 private:
  CsvParser parser_;
  std::vector<nb::object> dtypes_;
};

nb::object split(nb::bytes record, const Dialect& dialect) {
  CellArena arena(record.size());
  nb::list cells;
  size_t field;
  const auto add = [&](size_t, View cell, bool) {
    cells.append(nb::bytes(cell.data, cell.size));
    return CsvFault::kNone;
  };
  const CsvFault fault =
      for_each_cell(view_of_bytes(record), to_dialect(dialect), arena, field, add);
  return fault == CsvFault::kNone ? nb::object(cells) : nb::none();
}

// For each spelling, by the number of its bit: how many cells have it, and the first one's row.
using Tally = std::array<std::pair<size_t, size_t>, __builtin_ctz(kText) + 1>;

std::vector<Tally> survey(const ByteStrings& records, const Dialect& given, size_t width) {
  // Once text leads numbers by so many cells, the rest of a column counts as text unread.
  constexpr ptrdiff_t kDecisiveLead = 64;
  const CsvDialect dialect = to_dialect(given);
  const ReleaseGil released(records.total_bytes() >= kBytesWorthReleasing);
  CellArena arena(records.total_bytes());
  std::vector<Tally> found(width);
  std::vector<Spelling> cells(width);
  std::vector<ptrdiff_t> leads(width);
  const auto note = [&](size_t field, View cell, bool) {
    if (field < width)
      cells[field] = leads[field] > kDecisiveLead ? kText : spelling_of(cell, dialect);
    return CsvFault::kNone;
  };
  for (size_t row = 0; row < records.size(); ++row) {
    size_t count;
    if (for_each_cell(records[row].bytes, dialect, arena, count, note) != CsvFault::kNone) continue;
    for (size_t field = 0; count == width && field < width; ++field) {
      auto& [seen, first_row] = found[field][__builtin_ctz(cells[field])];
      if (!seen++) first_row = row;
      leads[field] += cells[field] == kText ? 1 : -(cells[field] != kEmpty);
    }
  }
  return found;
}

}  // namespace

void bind_csv(nb::module_& module) {
  nb::enum_<CsvFault>(module, "CsvFault")
      .value("STRAY_QUOTE", CsvFault::kStrayQuote)
      .value("TEXT_AFTER_QUOTE", CsvFault::kTextAfterQuote)
      .value("FIELD_COUNT", CsvFault::kFieldCount)
      .value("MISSING", CsvFault::kMissing)
      .value("WRONG_TYPE", CsvFault::kWrongType)
      .value("OUT_OF_RANGE", CsvFault::kOutOfRange);
  nb::class_<RowParser>(module, "CsvParser")
      .def(nb::init<const Dialect&, const std::vector<Request>&, size_t, size_t,
                    const BucketCounts&>(),
           nb::arg(), nb::arg(), nb::arg(), nb::arg(), nb::arg() = BucketCounts())
      .def("parse", &RowParser::parse)
      .def("decode", &RowParser::decode);
  module.def("split_csv", split);
  module.def("survey_csv", survey);
  module.def("spelling_of", [](nb::bytes cell, const Dialect& dialect) -> unsigned {
    return spelling_of(view_of_bytes(cell), to_dialect(dialect));
  });
}

}  // namespace feedline::python

#include "csv/csv_parser.h"

#include <cmath>
#include <stdexcept>

#include "strings/fingerprint.h"

namespace feedline {
namespace {

constexpr size_t kUnwanted = SIZE_MAX;

FEEDLINE_INLINE void store_integer(uint8_t* to, uint64_t value, size_t size) {
  if (size == 8) return store(to, value);
  if (size == 4) return store<uint32_t>(to, value);
  std::memcpy(to, &value, size);
}

FEEDLINE_INLINE CsvFault parse_integer(const CellRequest& request, View cell, uint8_t* to) {
  Decimal number;
  if (!parse_decimal(cell, '.', number) || !number.is_written_as_integer() ||
      (request.is_guessed && spelling_of_integer(number) == kCode)) {
    return CsvFault::kWrongType;
  }
  const unsigned bits = 8 * request.size;
  const uint64_t magnitude = number.mantissa;
  const bool fits = request.type == CellType::kSigned
                        ? fits_signed(magnitude, number.is_negative, bits)
                        : magnitude <= (number.is_negative ? 0 : UINT64_MAX >> (64 - bits));
  if (number.exponent || !fits) return CsvFault::kOutOfRange;
  store_integer(to, number.is_negative ? -magnitude : magnitude, request.size);
  return CsvFault::kNone;
}

CsvFault parse_bool(View cell, uint8_t* to) {
  const std::string_view text = cell.text();
  *to = text == "1" || text == "true" || text == "True" || text == "TRUE";
  const bool is_false = text == "0" || text == "false" || text == "False" || text == "FALSE";
  return *to || is_false ? CsvFault::kNone : CsvFault::kWrongType;
}

bool has_valid_size(const CellRequest& request) {
  const size_t size = request.size;
  if (request.buckets) return request.type == CellType::kString && size == 8;
  if (request.type == CellType::kString) return true;
  if (request.filler && request.filler->size() != size) return false;
  if (request.type == CellType::kReal) return size == 4 || size == 8;
  return size == 1 || size == 2 || size == 4 || size == 8;
}

}  // namespace

CsvParser::CsvParser(CsvDialect dialect, std::vector<CellRequest> requests, size_t fewest,
                     size_t most)
    : dialect_(std::move(dialect)),
      requests_(std::move(requests)),
      by_field_(fewest, kUnwanted),
      fewest_(fewest),
      most_(most) {
  for (size_t index = 0; index < requests_.size(); ++index) {
    const CellRequest& request = requests_[index];
    if (request.field >= fewest || by_field_[request.field] != kUnwanted ||
        !has_valid_size(request)) {
      throw std::invalid_argument("a column's field or size is wrong");
    }
    by_field_[request.field] = index;
    const View filler = request.filler ? view_of(*request.filler) : View{};
    copy_bytes(fillers_.emplace_back(filler.size).data(), filler.data, filler.size);
  }
}

FEEDLINE_INLINE CsvFault CsvParser::parse_real(const CellRequest& request, View cell,
                                               uint8_t* to) const {
  Decimal number;
  double real;
  if (FEEDLINE_LIKELY(parse_decimal(cell, dialect_.point, number))) {
    if (request.size == 4) return store(to, to_real<float>(number)), CsvFault::kNone;
    real = to_real<double>(number);
    if (request.is_guessed &&
        (number.is_written_as_integer()
             ? spelling_of_integer(number) != kInteger
             : number.has_leading_zero || std::isinf(real) || (real == 0 && number.mantissa))) {
      return CsvFault::kWrongType;
    }
  } else if (!parse_non_finite(cell, real) &&
             (request.is_guessed || !parse_hexadecimal(cell, request.size, real))) {
    return CsvFault::kWrongType;
  }
  request.size == 4 ? store<float>(to, real) : store(to, real);
  return CsvFault::kNone;
}

FEEDLINE_INLINE CsvFault CsvParser::parse_number(const CellRequest& request, View cell,
                                                 uint8_t* to) const {
  const View text = trimmed(cell);
  if (!text.size || (!dialect_.missing.empty() &&
                     (text.text() == dialect_.missing || cell.text() == dialect_.missing))) {
    if (request.type == CellType::kNothing) return *to = 0, CsvFault::kNone;
    if (!request.filler) return CsvFault::kMissing;
    std::memcpy(to, request.filler->data(), request.size);
    return CsvFault::kNone;
  }
  switch (request.type) {
    case CellType::kReal:
      return parse_real(request, text, to);
    case CellType::kBool:
      return parse_bool(text, to);
    case CellType::kNothing:
      return CsvFault::kWrongType;
    default:
      return parse_integer(request, text, to);
  }
}

std::vector<CsvColumn> CsvParser::parse(const ByteStrings& records,
                                        std::vector<CsvFailure>& failures,
                                        bool ignores_rest) const {
  std::vector<CsvColumn> columns(requests_.size());
  for (size_t index = 0; index < columns.size(); ++index) {
    if (requests_[index].gives_strings()) {
      columns[index].strings.reserve(records.size());
    } else {
      columns[index].numbers = Buffer(checked_product(records.size(), requests_[index].size));
    }
  }
  CellArena arena(records.total_bytes());
  for (size_t row = 0; row < records.size(); ++row) {
    const ByteString& record = records[row];
    const auto parse_cell = [&](size_t field, View cell, bool is_in_arena) {
      const size_t index = field < fewest_ ? by_field_[field] : kUnwanted;
      if (index == kUnwanted) return CsvFault::kNone;
      const CellRequest& request = requests_[index];
      CsvColumn& column = columns[index];
      if (request.type != CellType::kString) {
        return parse_number(request, cell, column.numbers.data() + row * request.size);
      }
      Buffer::Header* owner = is_in_arena ? arena.owner() : record.owner;
      if (!cell.size || cell.text() == dialect_.missing) {
        if (!request.filler) return CsvFault::kMissing;
        cell = {fillers_[index].data(), request.filler->size()};
        owner = cell.size ? fillers_[index].header() : record.owner;
      }
      if (request.buckets) {
        column.numbers.data<int64_t>()[row] = request.buckets.of(fingerprint(cell));
      } else {
        column.strings.push_back({cell.size ? cell : View{}, owner, record.origin});
      }
      return CsvFault::kNone;
    };
    size_t field;
    CsvFault fault = for_each_cell(record.bytes, dialect_, arena, field, parse_cell);
    if (fault == CsvFault::kNone && (field < fewest_ || field > most_)) {
      fault = CsvFault::kFieldCount;
    }
    if (FEEDLINE_LIKELY(fault == CsvFault::kNone) || (ignores_rest && field >= fewest_)) continue;
    failures.push_back({row, fault, field});
    for (size_t index = 0; index < columns.size(); ++index) {
      const size_t size = requests_[index].size;
      if (!requests_[index].gives_strings()) {
        std::memset(columns[index].numbers.data() + row * size, 0, size);
      } else if (columns[index].strings.size() == row) {
        columns[index].strings.push_back({});
      }
    }
  }
  return columns;
}

}  // namespace feedline

#include "csv/csv_cells.h"

namespace feedline {
namespace {

// Whether `cell` is digits with one `point`, and perhaps `separator` before it, as in 1.234,5.
bool is_written_with(View cell, uint8_t point, uint8_t separator) {
  std::string plain;
  for (size_t i = 0; i < cell.size; ++i) {
    const bool groups =
        point == ',' && cell.data[i] == separator && plain.find(point) == plain.npos;
    if (!groups) plain += cell.data[i];
  }
  Decimal number;
  return parse_decimal(view_of(plain), point, number) && number.has_point;
}

}  // namespace

View CellArena::unescape(View text) {
  if (!buffer_.header()) buffer_ = Buffer(capacity_);
  uint8_t* const start = buffer_.data() + used_;
  size_t size = 0;
  for (size_t i = 0; i < text.size; ++i) i += (start[size++] = text.data[i]) == '"';
  used_ += size;
  return {start, size};
}

Spelling spelling_of(View cell, const CsvDialect& dialect) {
  if (cell.text() == dialect.missing) return kEmpty;
  cell = trimmed(cell);
  if (!cell.size || cell.text() == dialect.missing) return kEmpty;
  Decimal number;
  if (!parse_decimal(cell, dialect.point, number)) {
    if (double real; parse_non_finite(cell, real)) return kNonFinite;
    const uint8_t other = dialect.point == '.' ? ',' : '.';
    return is_written_with(cell, other, dialect.point) ? kOtherPoint : kText;
  }
  if (number.is_written_as_integer()) return spelling_of_integer(number);
  if (number.has_leading_zero || !keeps_digits(number, to_real<double>(number))) return kCode;
  return number.has_point || number.has_exponent_sign ? kFraction : kBareExponent;
}

}  // namespace feedline

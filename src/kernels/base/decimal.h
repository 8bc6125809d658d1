// Parsing numbers that are written as text.
#pragma once

#include "base/bytes.h"

namespace feedline {

// The number mantissa * 10^exponent, and how it was written.
struct Decimal {
  View text;
  uint64_t mantissa = 0;
  int64_t exponent = 0;
  bool is_rounded = false;  // whether digits other than 0 did not fit the mantissa
  bool is_negative = false, has_plus = false;
  bool has_leading_zero = false;  // as in 007
  bool has_point = false, has_exponent = false, has_exponent_sign = false;

  bool is_written_as_integer() const { return !has_point && !has_exponent; }
};

// Adds the digits at `at` to `mantissa` while they fit, and moves past them all. Returns their
// count.
FEEDLINE_INLINE ptrdiff_t read_digits(const uint8_t*& at, const uint8_t* end, uint64_t& mantissa,
                                      int64_t& left_out, bool& is_rounded) {
  const uint8_t* const first = at;
  for (; at < end && *at >= '0' && *at <= '9'; ++at) {
    const unsigned digit = *at - '0';
    if (FEEDLINE_LIKELY(mantissa < UINT64_MAX / 10) ||
        (!left_out && mantissa == UINT64_MAX / 10 && digit <= UINT64_MAX % 10)) {
      mantissa = mantissa * 10 + digit;
    } else {
      ++left_out;
      is_rounded |= digit != 0;
    }
  }
  return at - first;
}

// Reads the number that starts at `at`, and moves past it. False if none does.
FEEDLINE_INLINE bool read_decimal(const uint8_t*& at, const uint8_t* end, uint8_t point,
                                  Decimal& number) {
  const uint8_t* const start = at;
  const auto is_at_digit = [&] { return at < end && *at >= '0' && *at <= '9'; };
  const auto is_at_sign = [&] { return at < end && (*at == '-' || *at == '+'); };
  number = {};
  if (is_at_sign()) (*at++ == '-' ? number.is_negative : number.has_plus) = true;

  uint64_t mantissa = 0;
  int64_t left_out = 0;
  const ptrdiff_t whole = read_digits(at, end, mantissa, left_out, number.is_rounded);
  number.has_leading_zero = whole > 1 && at[-whole] == '0';
  number.has_point = at < end && *at == point;
  const ptrdiff_t fraction =
      number.has_point ? (++at, read_digits(at, end, mantissa, left_out, number.is_rounded)) : 0;
  if (!whole && !fraction) return false;
  number.mantissa = mantissa;
  number.exponent = left_out - fraction;

  if (at < end && (*at | 0x20) == 'e') {
    ++at;
    number.has_exponent = true;
    number.has_exponent_sign = is_at_sign();
    const bool lowers = number.has_exponent_sign && *at++ == '-';
    if (!is_at_digit()) return false;
    int64_t power = 0;
    for (; is_at_digit(); ++at) power = power < INT64_MAX / 100 ? power * 10 + (*at - '0') : power;
    number.exponent += lowers ? -power : power;
  }
  number.text = {start, static_cast<size_t>(at - start)};
  return true;
}

// Like read_decimal, for a text that must be nothing but the number.
FEEDLINE_INLINE bool parse_decimal(View text, uint8_t point, Decimal& number) {
  const uint8_t* at = text.data;
  return read_decimal(at, text.end(), point, number) && at == text.end();
}

// Sets `magnitude` to the number without its sign. False unless it is whole and fits 64 bits.
bool to_magnitude(const Decimal& number, uint64_t& magnitude);

// Whether a signed integer of `bits` bits holds this magnitude.
inline bool fits_signed(uint64_t magnitude, bool is_negative, unsigned bits) {
  return magnitude <= (uint64_t{1} << (bits - 1)) - !is_negative;
}

// The nearest float or double, which is infinite or zero beyond its range.
template <typename Real>
Real to_real(const Decimal& number);

// Whether the double, printed with as many digits as the number was, gives those digits back.
bool keeps_digits(const Decimal& number, double real);

// Reads "nan", "inf" or "infinity", in any case and with any sign.
bool parse_non_finite(View text, double& real);

// Reads C's hexadecimal floats, such as 0x1.8p3, rounded once to a real of `size` bytes.
bool parse_hexadecimal(View text, size_t size, double& real);

}  // namespace feedline

#include "base/decimal.h"

#include <algorithm>
#include <charconv>
#include <clocale>
#include <cmath>
#include <cstdio>
#include <cstdlib>
#include <limits>
#include <string>
#if defined(__APPLE__)
#include <xlocale.h>
#endif

namespace feedline {
namespace {

// The C locale, which is used so that a program's own cannot change what a point means.
locale_t c_locale() {
  static const locale_t locale = newlocale(LC_ALL_MASK, "C", nullptr);
  return locale;
}

template <typename Real>
Real parse_slowly(View text) {
#if defined(__cpp_lib_to_chars)
  const char *start = text.text().data(), *end = start + text.size;
  Real real = 0;
  const auto [stop, error] = std::from_chars(start, end, real);
  if (error == std::errc() && stop == end) return real;
#endif
  std::string copy(text.text());
  std::replace(copy.begin(), copy.end(), ',', '.');
  if constexpr (sizeof(Real) == 4) return strtof_l(copy.c_str(), nullptr, c_locale());
  return strtod_l(copy.c_str(), nullptr, c_locale());
}

// The digits of a number's text, without the zeros at either end.
std::string significant_digits(std::string_view text) {
  std::string digits;
  for (const char letter : text.substr(0, text.find_first_of("eE"))) {
    if (letter >= '0' && letter <= '9' && (letter != '0' || !digits.empty())) digits += letter;
  }
  digits.erase(digits.find_last_not_of('0') + 1);
  return digits;
}

std::string_view without_sign(std::string_view text) {
  return text.substr(!text.empty() && (text[0] == '-' || text[0] == '+'));
}

}  // namespace

bool to_magnitude(const Decimal& number, uint64_t& magnitude) {
  magnitude = number.mantissa;
  for (int64_t power = number.exponent; power && magnitude; power += power < 0 ? 1 : -1) {
    if (power > 0 ? __builtin_mul_overflow(magnitude, 10, &magnitude) : magnitude % 10)
      return false;
    if (power < 0) magnitude /= 10;
  }
  return !number.is_rounded;
}

template <typename Real>
Real to_real(const Decimal& number) {
  static constexpr double kPowers[] = {1e0,  1e1,  1e2,  1e3,  1e4,  1e5,  1e6,  1e7,
                                       1e8,  1e9,  1e10, 1e11, 1e12, 1e13, 1e14, 1e15,
                                       1e16, 1e17, 1e18, 1e19, 1e20, 1e21, 1e22};
  constexpr int64_t kExactPower = sizeof(Real) == 4 ? 10 : 22;
  // With both operands exact, the one operation rounds correctly.
  if (number.mantissa >> std::numeric_limits<Real>::digits ||
      std::abs(number.exponent) > kExactPower) {
    return parse_slowly<Real>(number.text);
  }
  const Real mantissa = number.mantissa, power = kPowers[std::abs(number.exponent)];
  const Real real = number.exponent < 0 ? mantissa / power : mantissa * power;
  return number.is_negative ? -real : real;
}

template float to_real(const Decimal&);
template double to_real(const Decimal&);

bool keeps_digits(const Decimal& number, double real) {
  if (!std::isfinite(real) || (real == 0 && number.mantissa)) return false;
  // Programs print doubles with up to 17 digits, and do not all round the last one alike.
  if (number.mantissa < 100'000'000'000'000'000) return true;
  const std::string digits = significant_digits(number.text.text());
  if (digits.size() <= 17) return true;
  char printed[128];
  const int precision = std::min<size_t>(digits.size() - 1, 100);
  std::snprintf(printed, sizeof printed, "%.*e", precision, real);
  return significant_digits(printed) == digits;
}

bool parse_non_finite(View text, double& real) {
  const std::string_view word = without_sign(text.text());
  const auto is = [&](std::string_view name) {
    return std::equal(word.begin(), word.end(), name.begin(), name.end(),
                      [](char letter, char lower) { return (letter | 0x20) == lower; });
  };
  if (!is("nan") && !is("inf") && !is("infinity")) return false;
  real = std::copysign(is("nan") ? NAN : INFINITY, text.data[0] == '-' ? -1 : 1);
  return true;
}

bool parse_hexadecimal(View text, size_t size, double& real) {
  const std::string_view prefix = without_sign(text.text()).substr(0, 2);
  if (prefix != "0x" && prefix != "0X") return false;
  const std::string copy(text.text());
  char* end;
  real = size == 4 ? strtof_l(copy.c_str(), &end, c_locale())
                   : strtod_l(copy.c_str(), &end, c_locale());
  return end == copy.c_str() + copy.size();
}

}  // namespace feedline

#include "example/json_tokens.h"

#include <charconv>

namespace feedline {
namespace {

void append_utf8(uint32_t code, std::string& to) {
  const int more = code < 0x80 ? 0 : code < 0x800 ? 1 : code < 0x10000 ? 2 : 3;
  to += static_cast<char>(more ? 0xff80 >> more | code >> 6 * more : code);
  for (int i = more; i--;) to += static_cast<char>(0x80 | (code >> 6 * i & 0x3f));
}

bool is_word_byte(uint8_t byte) {
  return (byte >= '0' && byte <= '9') || byte == '.' || byte == '-' || byte == '+' || byte == '_' ||
         ((byte | 0x20) >= 'a' && (byte | 0x20) <= 'z');
}

}  // namespace

View JsonTokens::word() {
  if (!is_word_byte(peek())) fail_to_find("a name or a value");
  const uint8_t *const first = at_, *at = first;
  while (at < end_ && is_word_byte(*at)) ++at;
  at_ = at;
  return {first, static_cast<size_t>(at - first)};
}

uint32_t JsonTokens::read_code_unit() {
  const std::string_view digits = rest().text().substr(0, 4);
  uint32_t unit = 0;
  if (std::from_chars(digits.data(), digits.data() + digits.size(), unit, 16).ptr - digits.data() !=
      4) {
    fail("\\u needs four hexadecimal digits");
  }
  at_ += 4;
  return unit;
}

View JsonTokens::unescape(uint8_t quote, std::string& to) {
  constexpr std::string_view kEscapes = "\"'\\/bfnrt", kMeanings = "\"'\\/\b\f\n\r\t";
  for (to.clear(); at_ < end_;) {
    const uint8_t byte = *at_++;
    if (byte == quote) return view_of(to);
    if (byte != '\\' || at_ == end_) {
      to += byte;
    } else if (const size_t known = kEscapes.find(*at_++); known != kEscapes.npos) {
      to += kMeanings[known];
    } else if (at_[-1] == 'u') {
      uint32_t code = read_code_unit();
      if (code >> 10 == 0xd800 >> 10 && rest().text().substr(0, 2) == "\\u") {
        at_ += 2;
        const uint32_t low = read_code_unit();
        if (low >> 10 == 0xdc00 >> 10) code = 0x10000 + ((code & 0x3ff) << 10 | (low & 0x3ff));
      }
      if (code >> 11 == 0xd800 >> 11) fail("a string holds half of a surrogate pair");
      append_utf8(code, to);
    } else {
      fail("a string holds an unknown escape");
    }
  }
  fail("the text ends inside a string");
}

void JsonTokens::fail(std::string problem) const {
  throw JsonError{static_cast<size_t>(at_ - start_), std::move(problem)};
}

void JsonTokens::fail_to_find(const char* expected) {
  const std::string found = is_at_end() ? "the text ends" : "found " + quoted(rest());
  fail(std::string("expected ") + expected + ", but " + found);
}

std::string quoted(View text) {
  constexpr size_t kShown = 30;
  return "'" + std::string(text.text().substr(0, kShown)) + (text.size > kShown ? "...'" : "'");
}

}  // namespace feedline

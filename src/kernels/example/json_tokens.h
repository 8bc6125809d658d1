// JSON, read piece by piece by a caller that knows what should come.
//
// Like TensorFlow, it also takes single quotes, names without quotes, and a last comma.
#pragma once

#include <string>

#include "base/bytes.h"

namespace feedline {

struct JsonError {
  size_t offset;
  std::string problem;
};

// A position in a JSON text. Every method throws JsonError if the text does not go on as expected.
class JsonTokens {
 public:
  explicit JsonTokens(View text) : start_(text.data), at_(text.data), end_(text.end()) {}

  // The first byte of the next token, or 0 at the end.
  FEEDLINE_INLINE uint8_t peek() {
    for (; at_ < end_; ++at_) {
      if (FEEDLINE_LIKELY(*at_ > ' ') || !std::strchr(" \t\n\r", *at_ ? *at_ : '.')) return *at_;
    }
    return 0;
  }
  bool is_at_end() { return !peek() && at_ == end_; }
  bool is_at_string() { return peek() == '"' || peek() == '\''; }

  FEEDLINE_INLINE bool take(char token) { return peek() == token && (++at_, true); }
  FEEDLINE_INLINE bool take(std::string_view word) {
    if (peek() != static_cast<uint8_t>(word[0]) || rest().text().substr(0, word.size()) != word)
      return false;
    at_ += word.size();
    return true;
  }

  // The next string's contents: in the text itself, or in `unescaped` if it has escapes.
  FEEDLINE_INLINE View string(std::string& unescaped) {
    if (!is_at_string()) fail_to_find("a string");
    const uint8_t quote = *at_++, *const first = at_;
    const uint8_t* at = first;
    while (at < end_ && *at != quote && *at != '\\') ++at;
    if (at == end_ || *at != quote) return unescape(quote, unescaped);
    at_ = at + 1;
    return {first, static_cast<size_t>(at - first)};
  }

  // The next run of letters, digits and signs: a number, or a word without quotes.
  View word();

  // Calls visit(name) at each member's value, which it must read. `null` has no members.
  template <typename Visit>
  FEEDLINE_INLINE void members(std::string& unescaped, Visit&& visit) {
    if (!take('{')) return take("null") ? void() : fail_to_find("'{'");
    while (!take('}')) {
      const View name = is_at_string() ? string(unescaped) : word();
      if (!take(':')) fail_to_find("':'");
      visit(name);
      if (!take(',') && peek() != '}') fail_to_find("',' or '}'");
    }
  }

  [[noreturn]] void fail(std::string problem) const;
  [[noreturn]] void fail_to_find(const char* expected);

 private:
  View rest() const { return {at_, static_cast<size_t>(end_ - at_)}; }
  View unescape(uint8_t quote, std::string& to);
  uint32_t read_code_unit();

  const uint8_t *start_, *at_, *end_;
};

// A text in quotes for a message, shortened if it is long.
std::string quoted(View text);

}  // namespace feedline

#include "example/json_example.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "base/crc32c.h"
#include "base/decimal.h"
#include "base/utf8.h"

namespace feedline {
namespace {

constexpr int kDeepest = 100;
constexpr size_t kLargestChunk = 256 << 10;
constexpr uint8_t kNoDigit = 0xff;

// The value of each base64 digit, in both the standard and the URL-safe alphabet.
constexpr std::array<uint8_t, 256> kBase64Digits = [] {
  std::array<uint8_t, 256> digits{};
  for (uint8_t& digit : digits) digit = kNoDigit;
  for (int i = 0; i < 26; ++i) digits['A' + i] = i, digits['a' + i] = 26 + i;
  for (int i = 0; i < 10; ++i) digits['0' + i] = 52 + i;
  digits['+'] = digits['-'] = 62;
  digits['/'] = digits['_'] = 63;
  return digits;
}();

bool append_base64(View text, std::vector<uint8_t>& bytes) {
  for (int i = 0; i < 2 && text.size % 4 == (i ? 3 : 0) && text.size && text.end()[-1] == '=';
       ++i) {
    --text.size;
  }
  const size_t start = bytes.size();
  bytes.resize(start + (text.size + 3) / 4 * 3);
  uint8_t* to = bytes.data() + start;
  uint8_t seen = 0;
  const auto decode_group = [&](const uint8_t* group) {
    uint32_t bits = 0;
    for (int i = 0; i < 4; ++i)
      seen |= kBase64Digits[group[i]], bits = bits << 6 | kBase64Digits[group[i]];
    *to++ = bits >> 16, *to++ = bits >> 8, *to++ = bits;
  };
  const size_t rest = text.size % 4;
  for (size_t at = 0; at + 4 <= text.size; at += 4) decode_group(text.data + at);
  if (rest) {
    uint8_t last[] = {'A', 'A', 'A', 'A'};
    std::memcpy(last, text.end() - rest, rest);
    decode_group(last);
  }
  bytes.resize(start + text.size * 3 / 4);
  return seen != kNoDigit && rest != 1;
}

Kind kind_named(std::string_view name) {
  if (name == "int64List" || name == "int64_list") return Kind::kInt64;
  if (name == "floatList" || name == "float_list") return Kind::kFloat;
  return name == "bytesList" || name == "bytes_list" ? Kind::kBytes : Kind::kNone;
}

[[noreturn]] void refuse_name(JsonTokens& json, View name, const char* expected) {
  json.fail("the field " + quoted(name) + " is unknown; an Example has " + expected + " there");
}

}  // namespace

FEEDLINE_INLINE void JsonExampleDecoder::read_integer(JsonTokens& json) {
  const View text = json.is_at_string() ? json.string(unescaped_) : json.word();
  Decimal number;
  uint64_t magnitude;
  if (!parse_decimal(text, '.', number) || !to_magnitude(number, magnitude) ||
      !fits_signed(magnitude, number.is_negative, 64)) {
    json.fail(quoted(text) + " is not a whole number that fits int64");
  }
  integers_.push_back(number.is_negative ? -magnitude : magnitude);
}

FEEDLINE_INLINE void JsonExampleDecoder::read_float(JsonTokens& json) {
  const bool is_string = json.is_at_string();
  const View text = is_string ? json.string(unescaped_) : json.word();
  Decimal number;
  double real;
  if (parse_decimal(text, '.', number)) {
    real = to_real<double>(number);
    if (std::isinf(static_cast<float>(real))) json.fail(quoted(text) + " is too large for float32");
  } else if (!parse_non_finite(text, real)) {
    json.fail(quoted(text) + " is not a number");
  } else if (!is_string) {
    json.fail(quoted(text) + " must be in quotes");
  }
  floats_.push_back(real);
}

void JsonExampleDecoder::read_bytes(JsonTokens& json) {
  const View text = json.string(unescaped_);
  const size_t before = bytes_.size();
  if (!append_base64(text, bytes_)) json.fail(quoted(text) + " is not base64, as bytes must be");
  strings_.push_back({nullptr, bytes_.size() - before});
}

// Reads a feature's values. A lone value is a list of one, and lists in a list are flattened.
void JsonExampleDecoder::read_values(JsonTokens& json, Kind kind, int depth) {
  if (!json.take('[')) {
    if (kind == Kind::kInt64) return read_integer(json);
    return kind == Kind::kFloat ? read_float(json) : read_bytes(json);
  }
  if (depth == kDeepest) json.fail("the lists are nested too deep");
  while (!json.take(']')) {
    read_values(json, kind, depth + 1);
    if (!json.take(',') && json.peek() != ']') json.fail_to_find("',' or ']'");
  }
}

FeatureEncoder JsonExampleDecoder::encoder(Kind kind) {
  if (kind == Kind::kInt64) return {kind, integers_.data(), integers_.size()};
  if (kind == Kind::kFloat) return {kind, floats_.data(), floats_.size()};
  const uint8_t* at = bytes_.data();
  for (View& string : strings_) string.data = at, at += string.size;
  return {kind, strings_.data(), strings_.size()};
}

void JsonExampleDecoder::check_new_key(JsonTokens& json) {
  if (!is_utf8(key_)) json.fail("its name is not UTF-8; give the reader the file's encoding=");
  const uint32_t hash = crc32c(view_of(key_).data, key_.size());
  if (hashes_[hash % hashes_.size()]) {
    for (const auto& [known_hash, start] : keys_) {
      if (known_hash != hash) continue;
      const uint8_t *at = entries_.data() + start, *end = entries_.data() + entries_size_;
      View entry, key;
      wire::read_expected(at, end, kFirstField, entry);
      wire::read_expected(entry.data, end, kFirstField, key);
      if (key.text() == key_) json.fail("it is there twice");
    }
  }
  hashes_[hash % hashes_.size()] = true;
  keys_.emplace_back(hash, entries_size_);
}

void JsonExampleDecoder::read_entry(JsonTokens& json, View key) {
  key_ = key.text();
  is_in_feature_ = true;
  check_new_key(json);
  integers_.clear(), floats_.clear(), bytes_.clear(), strings_.clear();
  Kind kind = Kind::kNone;
  json.members(unescaped_, [&](View list_name) {
    const Kind named = kind_named(list_name.text());
    if (named == Kind::kNone) refuse_name(json, list_name, "int64List, floatList or bytesList");
    if (json.take("null")) return;
    if (kind != Kind::kNone) json.fail("it has two lists");
    kind = named;
    json.members(unescaped_, [&](View name) {
      if (name.text() != "value") refuse_name(json, name, "\"value\"");
      if (!json.take("null")) read_values(json, kind, 0);
    });
  });
  const ExampleEntry entry{view_of(key_), encoder(kind)};
  const size_t size = entries_size_ + entry_size(entry);
  if (entries_.size() < size) entries_.resize(2 * size);
  write_entry(entry, entries_.data() + entries_size_);
  entries_size_ = size;
  is_in_feature_ = false;
}

void JsonExampleDecoder::decode(View text, Origin origin, ByteStrings& examples) {
  is_in_feature_ = false;
  entries_size_ = 0;
  keys_.clear();
  hashes_.reset();
  JsonTokens json(text);
  json.take("\xef\xbb\xbf");  // a byte-order mark, which joined files have in their middle
  if (json.peek() != '{') json.fail_to_find("'{'");
  json.members(unescaped_, [&](View outer) {
    if (outer.text() != "features") refuse_name(json, outer, "\"features\"");
    json.members(unescaped_, [&](View inner) {
      if (inner.text() != "feature") refuse_name(json, inner, "\"feature\"");
      json.members(unescaped_, [&](View key) { read_entry(json, key); });
    });
  });
  if (!json.is_at_end()) json.fail_to_find("the end");

  const size_t size = wire::delimited_size(entries_size_);
  if (chunk_used_ + size > chunk_.capacity()) {
    chunk_ = Buffer(std::max(size, std::min(4 * chunk_.capacity(), kLargestChunk)));
    chunk_used_ = 0;
  }
  uint8_t* const to = chunk_.data() + chunk_used_;
  copy_bytes(wire::write_prefix(to, kFirstField, entries_size_), entries_.data(), entries_size_);
  chunk_used_ += size;
  examples.push_back({{to, size}, chunk_.header(), origin});
}

}  // namespace feedline

// Any strings hash without a fault, and a vocabulary agrees with a plain map.
#include <map>
#include <string>

#include "check.h"
#include "strings/ids.h"

using namespace feedline;

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  if (size < 8) return 0;
  const uint64_t count = load<uint64_t>(data) >> (1 + data[0] % 63);
  // A byte gives each string's length. Each has a buffer of exactly that size, so that a read past
  // its end is seen.
  ByteStrings strings;
  for (size_t at = 8; at < size;) {
    const size_t length = std::min<size_t>(data[at], size - at - 1);
    const Buffer buffer(length);
    copy_bytes(buffer.data(), data + at + 1, length);
    strings.push_back({{buffer.data(), length}, buffer.header(), {}});
    at += 1 + length;
  }
  std::vector<View> words;
  std::map<std::string_view, int64_t> numbers;
  for (size_t i = 0; i < strings.size() / 2; ++i) {
    numbers.emplace(words.emplace_back(strings[i].bytes).text(), i);
  }
  const WordTable table(words);
  std::vector<int64_t> ids(strings.size());
  write_ids({{&strings, &table, Buckets(count), -7, ids.data()}});
  for (size_t i = 0; i < ids.size(); ++i) {
    const auto known = numbers.find(strings[i].bytes.text());
    const int64_t unknown = count ? words.size() + fingerprint(strings[i].bytes) % count : -7;
    CHECK(ids[i] == (known == numbers.end() ? unknown : known->second));
  }
  return 0;
}

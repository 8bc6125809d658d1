// Lines, CSV records and fixed-length records are those that a plain loop finds, at any read size,
// whether they are read or skipped, from a file or a stream.
#include <fuzzer/FuzzedDataProvider.h>

#include "check.h"
#include "memory_source.h"
#include "records/fixed_reader.h"
#include "records/line_reader.h"

using namespace feedline;

namespace {

struct Expected {
  std::vector<std::string> records;
  std::vector<int64_t> keys;
  bool is_damaged = false;
};

Expected split_lines(const std::string& text, LineFormat format) {
  Expected found;
  int64_t lines = 0;
  for (size_t at = 0; at < text.size();) {
    const size_t start = at;
    const int64_t key = ++lines;
    bool in_quotes = false;
    for (; at < text.size(); ++at) {
      const bool is_lone_cr = text[at] == '\r' && text[at + 1] != '\n';
      if (in_quotes) {
        lines += text[at] == '\n' || is_lone_cr;
        if (text[at] == '"' && text[at + 1] == '"') {
          ++at;
        } else if (text[at] == '"') {
          in_quotes = false;
        }
      } else if (text[at] == '\n' || (is_lone_cr && format.lone_cr_ends)) {
        break;
      } else if (format.quoted && text[at] == '"') {
        in_quotes = at == start || text[at - 1] == format.delimiter;
      }
    }
    if ((found.is_damaged = in_quotes)) break;
    std::string line = text.substr(start, at++ - start);
    if (!line.empty() && line.back() == '\r') line.pop_back();
    const char* blanks = format.delimiter == '\t' ? " \r" : " \t\r";
    if (format.skip_blank && line.find_first_not_of(blanks) == line.npos) continue;
    found.records.push_back(line);
    found.keys.push_back(key);
  }
  return found;
}

Expected split_fixed(const std::string& text, size_t size, size_t footer) {
  Expected found;
  size_t at = 0;
  for (; at + size + footer <= text.size(); at += size) {
    found.records.push_back(text.substr(at, size));
    found.keys.push_back(at / size);
  }
  found.is_damaged = at + footer != text.size();
  return found;
}

void check_reader(RecordReader&& reader, RecordChoice choice, size_t request, size_t limit,
                  const Expected& expected) {
  size_t passed = 0;
  for (RecordScan scan; (scan = reader.scan(request, choice, 50)).passed; passed += scan.passed) {
    size_t index = 0, damaged = 0;
    for (const ByteString& item : scan.records) {
      const size_t at = passed + (choice.all ? index : choice.positions[index]);
      const bool is_over = expected.records.at(at).size() > limit;
      CHECK(item.bytes.text() == (is_over ? "" : expected.records[at]));
      CHECK(scan.keys.at(index++) == expected.keys[at]);
      damaged += is_over;
    }
    CHECK(damaged == scan.damaged.size());
  }
  CHECK(passed == expected.records.size());
  CHECK(reader.fatal_damage().has_value() == expected.is_damaged);
}

}  // namespace

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  FuzzedDataProvider input(data, size);
  const int delimiter = input.PickValueInArray<int>({-1, ',', '\t'});
  const LineFormat format{input.ConsumeBool(), input.ConsumeBool(), delimiter,
                          input.ConsumeBool() && delimiter >= 0};
  const size_t no_limit = 1u << 31, limit = input.ConsumeBool() && !format.quoted ? 5 : no_limit;
  const RecordReader::Options options{input.ConsumeIntegralInRange(1u, 300u), limit, nullptr, true};
  const size_t request = input.ConsumeIntegralInRange(1, 9);
  const size_t length = input.ConsumeIntegralInRange(1, 40);
  const size_t footer = input.ConsumeIntegralInRange(0, 40);
  const std::vector<uint8_t> file = input.ConsumeRemainingBytes<uint8_t>();
  const std::string text(file.begin(), file.end());
  const Expected lines = split_lines(text, format), fixed = split_fixed(text, length, footer);

  const int64_t some[] = {1, 2, 5};
  for (const RecordChoice choice : {RecordChoice{true, nullptr, 0}, RecordChoice{false, some, 3},
                                    RecordChoice{false, nullptr, 0}}) {
    for (const bool sized : {true, false}) {
      const auto source = [&] { return std::make_unique<MemorySource>(file, sized); };
      check_reader(LineReader(source(), options, format), choice, request, limit, lines);
      check_reader(FixedReader(source(), options, length, footer), choice, request, no_limit,
                   fixed);
    }
  }
  return 0;
}

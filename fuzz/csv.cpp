// Any record parses without a fault, quoting keeps any cell, and numbers agree with the C library.
#include <fuzzer/FuzzedDataProvider.h>

#include <cerrno>
#include <cmath>

#include "check.h"
#include "csv/csv_parser.h"

using namespace feedline;

namespace {

// In a buffer of exactly its size, so that a read past its end is seen.
ByteStrings as_records(const std::string& text) {
  const Buffer buffer(text.size());
  copy_bytes(buffer.data(), text.data(), text.size());
  ByteStrings records;
  records.push_back({{buffer.data(), text.size()}, buffer.header(), {}});
  return records;
}

std::string quoted(const std::string& cell) {
  std::string text = "\"";
  for (const char byte : cell) text.append(byte == '"' ? 2 : 1, byte);
  return text + '"';
}

std::optional<CsvColumn> parse_cell(const std::string& cell, CellType type, size_t size) {
  const CsvParser parser({',', true, '.', ""}, {{0, type, size, false, std::nullopt}}, 1, 1);
  std::vector<CsvFailure> failures;
  std::vector<CsvColumn> columns = parser.parse(as_records(quoted(cell)), failures);
  if (!failures.empty()) return std::nullopt;
  return std::move(columns[0]);
}

template <typename Real>
void check_real(const std::string& cell, Real expected) {
  const auto column = parse_cell(cell, CellType::kReal, sizeof(Real));
  if (!column) return;
  const Real found = *column->numbers.data<Real>();
  CHECK(found == expected || (std::isnan(found) && std::isnan(expected)));
}

void check_cell(const std::string& cell) {
  const auto text = parse_cell(cell, CellType::kString, 0);
  CHECK(text ? text->strings.begin()->bytes.text() == cell : cell.empty());
  check_real(cell, std::strtod(cell.c_str(), nullptr));
  check_real(cell, std::strtof(cell.c_str(), nullptr));
  const auto integer = parse_cell(cell, CellType::kSigned, 8);
  errno = 0;
  const int64_t expected = std::strtoll(cell.c_str(), nullptr, 10);
  if (integer) CHECK(!errno && *integer->numbers.data<int64_t>() == expected);
  // Inference must choose no type that then refuses the cell.
  const ByteStrings alone = as_records(cell);
  const Spelling spelling = spelling_of(alone.begin()->bytes, {',', true, '.', ""});
  if (spelling & (kInteger | kLongInteger)) CHECK(integer);
  if (spelling & (kFraction | kNonFinite)) CHECK(parse_cell(cell, CellType::kReal, 8));
}

}  // namespace

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  FuzzedDataProvider input(data, size);
  const CsvDialect dialect{input.PickValueInArray<uint8_t>({',', ';', ' '}), input.ConsumeBool(),
                           input.PickValueInArray<uint8_t>({'.', ','}), "NA"};
  const std::pair<CellType, size_t> types[] = {
      {CellType::kSigned, 1}, {CellType::kSigned, 8}, {CellType::kUnsigned, 2},
      {CellType::kReal, 4},   {CellType::kReal, 8},   {CellType::kUnsigned, 8},
      {CellType::kBool, 1},   {CellType::kString, 0}, {CellType::kNothing, 1}};
  std::vector<CellRequest> requests;
  for (size_t field = input.ConsumeIntegralInRange(1, 4); field--;) {
    const auto [type, bytes] = input.PickValueInArray(types);
    requests.push_back({field, type, bytes, input.ConsumeBool(), std::nullopt});
    if (input.ConsumeBool()) requests.back().filler = std::string(bytes, 0);
    if (type == CellType::kString && input.ConsumeBool()) {
      requests.back().size = 8;
      requests.back().buckets = Buckets(1000);
    }
  }
  const CsvParser parser(dialect, requests, requests.size(), input.PickValueInArray({4, 99}));

  const std::string text = input.ConsumeRemainingBytesAsString();
  std::vector<CsvFailure> failures;
  const std::vector<CsvColumn> columns = parser.parse(as_records(text), failures);
  CHECK(failures.size() <= 1);
  for (const CsvColumn& column : columns) {
    for (const ByteString& cell : column.strings) {
      CHECK(std::string(cell.bytes.text()).size() <= text.size());
    }
  }
  check_cell(text);
  return 0;
}

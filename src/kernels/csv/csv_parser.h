// Parses CSV records into one column for each requested field.
#pragma once

#include <optional>
#include <vector>

#include "base/byte_strings.h"
#include "csv/csv_cells.h"
#include "strings/buckets.h"

namespace feedline {

enum class CellType : uint8_t {
  kSigned,
  kUnsigned,
  kReal,
  kBool,
  kString,
  kNothing,  // the cell must be empty
};

struct CellRequest {
  size_t field;
  CellType type;
  size_t size;  // of a number, in bytes
  // Whether the type was guessed, so that a cell which it would alter, such as 007, is refused.
  bool is_guessed;
  std::optional<std::string> filler;  // for an empty cell: a number's bytes, or the string
  Buckets buckets{};  // if there are any, a string's column holds its hash bucket, as an int64

  bool gives_strings() const { return type == CellType::kString && !buckets; }
};

struct CsvFailure {
  size_t row;
  CsvFault fault;
  size_t field;  // for kFieldCount, how many there are
};

// One field's values for a batch. A failed row holds zeros and empty strings.
struct CsvColumn {
  Buffer numbers;
  ByteStrings strings;
};

// Parses batches of CSV records. A parser is immutable, so threads can share one.
class CsvParser {
 public:
  // A record must have `fewest` to `most` fields, and each request a field of its own among those.
  CsvParser(CsvDialect dialect, std::vector<CellRequest> requests, size_t fewest, size_t most);

  const std::vector<CellRequest>& requests() const { return requests_; }
  // With `ignores_rest`, whatever follows the first `fewest` fields is no fault.
  std::vector<CsvColumn> parse(const ByteStrings& records, std::vector<CsvFailure>& failures,
                               bool ignores_rest = false) const;

 private:
  CsvFault parse_number(const CellRequest& request, View cell, uint8_t* to) const;
  CsvFault parse_real(const CellRequest& request, View cell, uint8_t* to) const;

  CsvDialect dialect_;
  std::vector<CellRequest> requests_;
  std::vector<Buffer> fillers_;  // of the strings, which a column keeps alive
  std::vector<size_t> by_field_;
  size_t fewest_, most_;
};

}  // namespace feedline

// The lines of a text file, or the records of a CSV file, whose quoted fields may span lines.
#pragma once

#include "records/record_reader.h"

namespace feedline {

struct LineFormat {
  bool skip_blank;    // whether lines of only spaces and tabs are no records
  bool lone_cr_ends;  // LF and CRLF always end a line
  int delimiter;      // of a CSV file, or -1
  bool quoted;        // whether a field that starts with a quote runs to the closing one
};

// Its keys are line numbers, from 1.
class LineReader : public RecordReader {
 public:
  LineReader(std::unique_ptr<ByteSource> source, Options options, LineFormat format)
      : RecordReader(std::move(source), options), format_(format) {}

 private:
  // Remembers where its byte comes next, so that a rare one is searched for once in a chunk.
  struct Finder {
    uint8_t byte;
    const uint8_t* found = nullptr;

    const uint8_t* next(const uint8_t* from, const uint8_t* end);
  };

  struct Line {
    size_t length;
    size_t size;  // with its ending
    uint64_t inner_lines;
  };

  enum class Search { kFound, kUnended, kInQuotes };

  void fill(RecordScan& scan, uint64_t count, RecordChoice choice, size_t max_bytes) override;
  bool next_line(Line& line, uint64_t& dropped);
  bool read_more(uint64_t dropped);
  bool extend_long_line(size_t ahead);
  Search find_line(Line& line);
  bool pass_quoted(const uint8_t*& from, Line& line);
  bool is_blank(size_t length) const;

  LineFormat format_;
  Finder feeds_{'\n'}, returns_{'\r'}, quotes_{'"'};
  bool source_ended_ = false;
};

}  // namespace feedline

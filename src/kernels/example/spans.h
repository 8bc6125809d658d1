// Parsed byte strings that stay where they lie in their records.
#pragma once

#include "base/byte_strings.h"
#include "example/example_parser.h"

namespace feedline {

// The strings of some of the batch's columns, which must hold byte strings. Each has its record's
// origin, and outlives the batch and the parser.
std::vector<ByteStrings> spans_of(const ExampleParser& parser, const ParsedBatch& batch,
                                  const std::vector<size_t>& requests, const ByteStrings& records);

}  // namespace feedline

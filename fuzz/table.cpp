// Any block splits without a fault, and any start of it gives a start of its entries.
#include <algorithm>

#include "check.h"
#include "tensor/table_block.h"

using namespace feedline;

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  std::vector<TableEntry> entries, some;
  const char* problem = split_block({data, size}, size, entries);
  for (size_t i = 0; i < entries.size(); ++i) {
    CHECK(entries[i].start <= entries[i].end && entries[i].end <= size);
    CHECK(!i || (entries[i - 1].key < entries[i].key && entries[i - 1].end < entries[i].start));
  }
  if (problem || !size) return 0;
  CHECK(entries.back().end == size);
  const std::vector<uint8_t> head(data, data + data[size - 1] * size / 256);
  split_block({head.data(), head.size()}, size, some);
  CHECK(some.size() <= entries.size());
  CHECK(std::equal(some.begin(), some.end(), entries.begin(), [](const auto& a, const auto& b) {
    return a.key == b.key && a.start == b.start && a.end == b.end;
  }));
  return 0;
}

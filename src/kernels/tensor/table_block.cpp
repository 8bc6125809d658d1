#include "tensor/table_block.h"

#include "base/varint.h"

namespace feedline {
namespace {

// A limit on how far a block's keys may expand, since entries of four bytes could each repeat a key
// of half the block. In TensorFlow's files the ratio is under 16.
constexpr uint64_t kMostKeyBytesPerByte = 256;

}  // namespace

const char* split_block(View head, uint64_t size, std::vector<TableEntry>& entries) {
  const bool is_whole = head.size >= size;
  if (is_whole) head.size = size;
  const char* const if_cut = is_whole ? "an entry is cut off" : nullptr;
  uint64_t key_bytes = 0;
  for (uint64_t offset = 0; offset < head.size; offset = entries.back().end) {
    const uint8_t* at = head.data + offset;
    uint64_t shared, added, value_size;
    if (!read_varint(at, head.end(), shared) || !read_varint(at, head.end(), added) ||
        !read_varint(at, head.end(), value_size) || added > static_cast<size_t>(head.end() - at)) {
      return if_cut;
    }
    const std::string_view before = offset ? entries.back().key : std::string_view();
    const std::string_view suffix = View{at, added}.text();
    const uint64_t start = at + added - head.data;
    if (value_size > size - start) return "an entry is cut off";
    if (shared > before.size()) return "a key shares more than the last one has";
    if (offset && suffix <= before.substr(shared)) return "its keys are out of order";
    key_bytes += shared + added;
    if (key_bytes / kMostKeyBytesPerByte > head.size) return "its keys are too long";
    entries.push_back(
        {std::string(before.substr(0, shared)).append(suffix), start, start + value_size});
  }
  return nullptr;
}

}  // namespace feedline

#include "example/spans.h"

#include <algorithm>

namespace feedline {
namespace {

FEEDLINE_INLINE bool lies_in(View record, View bytes) {
  return reinterpret_cast<uintptr_t>(bytes.data) - reinterpret_cast<uintptr_t>(record.data) <
         record.size;
}

// Copies the strings that are in no record: defaults, and those of a Feature that came in pieces.
class Strays {
 public:
  explicit Strays(ByteStrings& keeper) : keeper_(keeper) {}

  ByteString copy(View bytes, Origin origin) {
    if (bytes.data != last_.data || bytes.size != last_.size) {
      if (chunk_.capacity() - used_ < bytes.size) {
        chunk_ = Buffer(std::max(bytes.size, kChunkBytes));
        keeper_.keep_alive(chunk_.header());
        used_ = 0;
      }
      copy_bytes(chunk_.data() + used_, bytes.data, bytes.size);
      used_ += bytes.size;
      last_ = bytes;
    }
    return {{chunk_.data() + used_ - bytes.size, bytes.size}, chunk_.header(), origin};
  }

 private:
  static constexpr size_t kChunkBytes = 1 << 10;

  ByteStrings& keeper_;
  Buffer chunk_;
  size_t used_ = 0;
  View last_;  // a default comes again and again, and is copied once
};

ByteStrings spans_of_column(const FeatureRequest& request, const ParsedColumn& column,
                            const ByteStrings& records) {
  ByteStrings spans;
  spans.reserve(column.count);
  spans.keep_buffers_of(records);
  Strays strays(spans);
  const View* const values = column.values.data<View>();
  const int64_t* const splits =
      request.layout == Layout::kList ? column.splits.data<int64_t>() : nullptr;
  const size_t width = request.layout == Layout::kFixed ? request.width : column.longest;
  for (size_t row = 0, at = 0; row < records.size(); ++row) {
    const ByteString& record = records[row];
    for (const size_t stop = splits ? splits[row + 1] : at + width; at < stop; ++at) {
      const View bytes = values[at];
      if (FEEDLINE_LIKELY(!bytes.size | lies_in(record.bytes, bytes))) {
        spans.push_kept({{bytes.size ? bytes.data : record.bytes.data, bytes.size},
                         record.owner,
                         record.origin});
      } else {
        spans.push_kept(strays.copy(bytes, record.origin));
      }
    }
  }
  return spans;
}

}  // namespace

std::vector<ByteStrings> spans_of(const ExampleParser& parser, const ParsedBatch& batch,
                                  const std::vector<size_t>& requests, const ByteStrings& records) {
  std::vector<ByteStrings> columns;
  for (const size_t index : requests) {
    columns.push_back(spans_of_column(parser.requests()[index], batch.columns[index], records));
  }
  // A few short strings must not keep large records in memory.
  size_t held = 0;
  for (const ByteStrings& spans : columns) {
    held += spans.total_bytes() + spans.size() * sizeof(ByteString);
  }
  if (2 * held >= records.total_bytes()) return columns;
  for (ByteStrings& spans : columns) {
    if (std::optional<ByteStrings> copy = spans.copy_if_sparse()) spans = std::move(*copy);
  }
  return columns;
}

}  // namespace feedline

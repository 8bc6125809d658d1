// Any bytes parse without a fault, and to the same result on every path.
#include <string>

#include "base/cpu.h"
#include "check.h"
#include "example/example_encoder.h"
#include "example/spans.h"

using namespace feedline;

namespace {

std::string encode(Kind kind, const void* values, size_t count) {
  const FeatureEncoder encoder(kind, values, count);
  std::string encoded(encoder.size(), 0);
  encoder.write(reinterpret_cast<uint8_t*>(encoded.data()));
  return encoded;
}

// Defaults everywhere, so that an input need not hold every key to get far.
std::vector<FeatureRequest> requests() {
  const int64_t ints[] = {7, -7};
  const float floats[] = {0.5, 1.5};
  const View strings[] = {{reinterpret_cast<const uint8_t*>("xy"), 2}};
  const std::string one_int = encode(Kind::kInt64, ints, 1);
  const std::string one_float = encode(Kind::kFloat, floats, 1);
  const std::string one_string = encode(Kind::kBytes, strings, 1);
  return {
      {"a", Kind::kInt64, Layout::kFixed, 1, one_int},
      {"label", Kind::kInt64, Layout::kFixed, 1, one_int},
      {"a_key_of_some_length", Kind::kInt64, Layout::kFixed, 1, one_int},
      {"b", Kind::kFloat, Layout::kFixed, 1, one_float},
      {"score", Kind::kFloat, Layout::kFixed, 1, one_float},
      {"c", Kind::kBytes, Layout::kFixed, 1, one_string},
      {"c", Kind::kBytes, Layout::kFixed, 1, one_string, Buckets(1000)},
      {"d", Kind::kInt64, Layout::kFixed, 2, encode(Kind::kInt64, ints, 2)},
      {"e", Kind::kFloat, Layout::kPadded, 2, one_float},
      {"f", Kind::kInt64, Layout::kPadded, 1, std::nullopt},
      {"f", Kind::kInt64, Layout::kList, 1, std::nullopt},
      {"g", Kind::kBytes, Layout::kPadded, 1, one_string},
      {"", Kind::kBytes, Layout::kList, 0, std::nullopt},
  };
}

// Reads everything that the bindings would.
std::string flatten(const ExampleParser& parser, const ParsedBatch& batch) {
  std::string all;
  for (const ParseFailure& failure : batch.failures) {
    all += std::to_string(failure.row) + ":" + std::to_string(static_cast<int>(failure.fault));
  }
  for (size_t index = 0; index < batch.columns.size(); ++index) {
    const ParsedColumn& column = batch.columns[index];
    const Kind kind = parser.requests()[index].column_kind();
    if (kind != Kind::kBytes) {
      all.append(column.values.data<char>(), column.count * value_size(kind));
      continue;
    }
    for (size_t i = 0; i < column.count; ++i) {
      const View bytes = column.values.data<View>()[i];
      all.append(bytes.data, bytes.end());
    }
  }
  return all;
}

// Spans have the strings of their columns, and outlive the batch and the records.
void check_spans(const ExampleParser& parser, View bytes) {
  std::vector<size_t> wanted;
  for (size_t index = 0; index < parser.requests().size(); ++index) {
    if (parser.requests()[index].column_kind() == Kind::kBytes) wanted.push_back(index);
  }
  std::vector<ByteStrings> columns;
  std::string expected, found;
  {
    const Buffer buffer(bytes.size);
    copy_bytes(buffer.data(), bytes.data, bytes.size);
    const View views[] = {{buffer.data(), bytes.size}, {}, {buffer.data(), bytes.size}};
    ByteStrings records;
    for (const View view : views) records.push_back({view, buffer.header(), {}});
    ParsedBatch batch;
    parser.parse(views, 3, batch);
    columns = spans_of(parser, batch, wanted, records);
    for (const size_t index : wanted) {
      const ParsedColumn& column = batch.columns[index];
      for (size_t i = 0; i < column.count; ++i) expected += column.values.data<View>()[i].text();
    }
  }
  for (const ByteStrings& spans : columns) {
    for (const ByteString& span : spans) found += span.bytes.text();
  }
  CHECK(found == expected);
}

}  // namespace

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  static const ExampleParser parser(requests());
  // The second record meets what the first has taught the parser about the keys' order.
  const std::vector<uint8_t> half(data + size / 2, data + size);
  const View records[] = {{data, size}, {data, size}, {half.data(), half.size()}, {data, size}};
  std::string expected;
  for (const Isa isa : supported_isas()) {
    use_isa(isa);
    ParsedBatch batch;
    parser.parse(records, 4, batch);
    if (isa == Isa::kPortable) expected = flatten(parser, batch);
    CHECK(flatten(parser, batch) == expected);
  }
  check_spans(parser, {data, size});
  return 0;
}

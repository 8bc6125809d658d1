// Any text is refused at a place inside it, or becomes a sound Example. A decoder that has been
// used before, and has failed, gives the same.
#include "check.h"
#include "example/feature_lists.h"
#include "example/json_example.h"

using namespace feedline;

namespace {

std::optional<std::string> decode(JsonExampleDecoder& decoder, const std::string& text) {
  const std::vector<uint8_t> exact(text.begin(), text.end());
  ByteStrings examples;
  try {
    decoder.decode({exact.data(), exact.size()}, {}, examples);
  } catch (const JsonError& error) {
    CHECK(error.offset <= text.size() && !examples.size());
    return std::nullopt;
  }
  Scratch scratch;
  const View record = examples.begin()->bytes;
  CHECK(for_each_entry(record, kFirstField, scratch, [&](View, View feature) {
    FeatureValues values;
    if (!find_values(feature, scratch, values)) return false;
    std::vector<View> room(values.count);
    return values.kind == Kind::kNone || decode_values(values, room.data());
  }));
  return std::string(record.text());
}

}  // namespace

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  const std::string input(data, data + size), start = R"({"features":{"feature":{)";
  // The input is put at each depth, which a fuzzer would be slow to reach.
  std::vector<std::string> texts = {input, start + input + "}}}", start + "'a':" + input + "}}}"};
  for (const char* kind : {"int64List", "floatList", "bytes_list"}) {
    const std::string values = start + "'a':{" + kind + ":{value:[" + input;
    texts.push_back(values);
    texts.push_back(values + "]}}}}}");
  }
  JsonExampleDecoder used;
  for (const std::string& text : texts) {
    JsonExampleDecoder fresh;
    CHECK(decode(used, text) == decode(fresh, text));
  }
  return 0;
}

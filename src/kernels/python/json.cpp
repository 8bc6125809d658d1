// JSON Examples.
#include <optional>

#include "example/json_example.h"
#include "python/support.h"

namespace feedline::python {
namespace {

struct Failure {
  size_t row;
  JsonError error;
  std::optional<std::string> feature;
};

nb::object to_text(const std::string& bytes) {
  return checked(PyUnicode_DecodeUTF8(bytes.data(), bytes.size(), "backslashreplace"));
}

nb::object decode(nb::handle texts) {
  const std::vector<View> views = views_of(texts);
  const ByteStrings* read =
      nb::isinstance<ByteStrings>(texts) ? nb::cast<ByteStrings*>(texts) : nullptr;
  size_t work = 0;
  for (const View view : views) work += 4 * view.size;
  ByteStrings examples;
  std::vector<Failure> failures;
  {
    const ReleaseGil released(work >= kBytesWorthReleasing);
    examples.reserve(views.size());
    JsonExampleDecoder decoder;
    for (size_t row = 0; row < views.size(); ++row) {
      const Origin origin = read ? (*read)[row].origin : Origin();
      try {
        decoder.decode(views[row], origin, examples);
      } catch (JsonError& error) {
        const std::string* feature = decoder.failed_feature();
        failures.push_back(
            {row, std::move(error), feature ? std::optional(*feature) : std::nullopt});
        examples.push_back({{}, nullptr, origin});
      }
    }
  }
  nb::list described;
  for (const auto& [row, error, feature] : failures) {
    const nb::object name = feature ? to_text(*feature) : nb::none();
    described.append(nb::make_tuple(row, error.offset, name, to_text(error.problem)));
  }
  return nb::make_tuple(std::move(examples), described);
}

}  // namespace

void bind_json(nb::module_& module) { module.def("decode_json_examples", decode); }

}  // namespace feedline::python

// feedline._kernels. Its functions are documented in _kernels.pyi.
#define FEEDLINE_IMPORTS_NUMPY
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "base/cpu.h"
#include "python/support.h"

namespace feedline::python {
namespace {

void bind_cpu(nb::module_& module) {
  module.def("instruction_sets", [] {
    std::vector<std::string> names;
    for (const Isa isa : supported_isas()) names.push_back(isa_name(isa));
    return names;
  });
  module.def("use_instruction_set", [](const std::string& name) {
    for (const Isa isa : supported_isas()) {
      if (name == isa_name(isa)) return use_isa(isa);
    }
    throw nb::value_error("this CPU does not run that instruction set");
  });
}

}  // namespace
}  // namespace feedline::python

NB_MODULE(_kernels, module) {
  using namespace feedline::python;
  if (PyArray_ImportNumPyAPI() < 0) throw nb::python_error();
  // A daemon thread may rightly still hold objects at exit.
  nb::set_leak_warnings(false);
  bind_cpu(module);
  bind_arrays(module);
  bind_elements(module);
  bind_sources(module);
  bind_stack(module);
  bind_collector(module);
  bind_strings(module);
  bind_ids(module);
  bind_examples(module);
  bind_sequences(module);
  bind_json(module);
  bind_csv(module);
  bind_orders(module);
  bind_image_functions(module);
  bind_image_steps(module);
  bind_records(module);
  bind_tensor_encoding(module);
  bind_tensor_decoding(module);
  bind_png(module);
  bind_gif(module);
  bind_checksums(module);
  bind_runs(module);
  bind_checkpoints(module);
  bind_checkpoint_writing(module);
  bind_small_tensors(module);
  bind_stopwatch(module);
}

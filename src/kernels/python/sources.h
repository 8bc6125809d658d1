// Python's files and streams as sources of bytes.
#pragma once

#include <memory>

#include "python/support.h"
#include "records/byte_source.h"

namespace feedline::python {

// With a size, `source` is a file descriptor or has read_at(offset, size). Without one it has
// read(size) and `damage`. Both methods may return less than is asked for, and nothing only at the
// end. Only a descriptor can be read without the GIL.
std::unique_ptr<ByteSource> open_source(nb::handle source, std::optional<uint64_t> size);

}  // namespace feedline::python

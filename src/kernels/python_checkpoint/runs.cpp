// Many short runs of bytes, gathered into one buffer from a file or from memory.
#include "python/support.h"
#include "records/byte_source.h"

namespace feedline::python {
namespace {

// So little that it is still in the cache when the runs are copied out of it.
constexpr int64_t kSpanBytes = 256 << 10;

// Runs that lie within the first `bound` bytes of their source, and together fill `target`.
struct Runs {
  Runs(nb::handle start_array, nb::handle size_array, size_t bound, const WritableBytes& target)
      : starts(Indices(start_array).data), sizes(Indices(size_array).data) {
    count = nb::len(start_array);
    size_t left = target.view().size;
    bool fit = count == nb::len(size_array);
    for (size_t i = 0; fit && i < count; ++i) {
      const uint64_t start = starts[i], size = sizes[i];
      fit = start <= bound && size <= bound - start && size <= left;
      left -= size;
    }
    if (!fit || left) throw nb::index_error("the runs do not fit");
  }

  int64_t end(size_t i) const { return starts[i] + sizes[i]; }

  // Copies some runs out of `span`, which starts at `offset`. Returns the end of the copies.
  uint8_t* copy(size_t first, size_t last, const uint8_t* span, int64_t offset, uint8_t* to) const {
    for (size_t i = first; i < last; to += sizes[i++]) {
      copy_bytes(to, span + (starts[i] - offset), sizes[i]);
    }
    return to;
  }

  const int64_t *starts, *sizes;
  size_t count;
};

void copy_runs(nb::handle data, nb::handle starts, nb::handle sizes, nb::handle buffer) {
  const BorrowedBytes source(data);
  const WritableBytes target(buffer);
  const Runs runs(starts, sizes, source.view().size, target);
  const ReleaseGil released(target.view().size >= kBytesWorthReleasing);
  runs.copy(0, runs.count, source.view().data, 0, target.data());
}

bool read_runs(int descriptor, nb::handle starts, nb::handle sizes, nb::handle buffer,
               int64_t most_gap) {
  const WritableBytes target(buffer);
  const Runs runs(starts, sizes, INT64_MAX, target);
  const Buffer span(kSpanBytes);
  bool is_whole = true;
  do_file_work(true, [&] {
    FileSource file(descriptor, INT64_MAX);
    uint8_t* to = target.data();
    for (size_t first = 0, last; is_whole && first < runs.count; first = last) {
      const int64_t start = runs.starts[first];
      for (last = first + 1; last < runs.count; ++last) {
        const int64_t gap = runs.starts[last] - runs.end(last - 1);
        if (gap < 0 || gap > most_gap || runs.end(last) - start > kSpanBytes) break;
      }
      const size_t size = runs.end(last - 1) - start;
      const bool is_alone = last == first + 1;
      file.seek(start);
      is_whole = file.read(is_alone ? to : span.data(), size) == size;
      to = is_alone ? to + size : runs.copy(first, last, span.data(), start, to);
    }
  });
  return is_whole;
}

}  // namespace

void bind_runs(nb::module_& module) {
  module.def("copy_runs", copy_runs);
  module.def("read_runs", read_runs);
}

}  // namespace feedline::python

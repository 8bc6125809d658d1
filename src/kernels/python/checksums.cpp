// CRC32C: of buffers, and of a file's bytes while they are read.
#include <sys/mman.h>

#include <algorithm>

#include "base/crc32c.h"
#include "python/support.h"
#include "records/byte_source.h"

namespace feedline::python {
namespace {

// So little that it is still in the cache when it is summed.
constexpr size_t kReadBytes = 256 << 10;
// A checksum takes so little time that only this much is worth giving up the GIL.
constexpr size_t kBytesWorthSumming = 8 * kBytesWorthReleasing;

uint32_t sum(nb::handle data, uint32_t before) {
  const BorrowedBytes borrowed(data);
  const View bytes = borrowed.view();
  const ReleaseGil released(bytes.size >= kBytesWorthSumming);
  return crc32c(bytes.data, bytes.size, before);
}

// Fresh memory costs less in one call than in a fault for each page. Older systems refuse.
void map_pages([[maybe_unused]] uint8_t* start, [[maybe_unused]] size_t size) {
#ifdef MADV_POPULATE_WRITE
  static const uintptr_t page = sysconf(_SC_PAGESIZE);
  const size_t into_page = reinterpret_cast<uintptr_t>(start) % page;
  if (size >= 16 * page) madvise(start - into_page, into_page + size, MADV_POPULATE_WRITE);
#endif
}

nb::object read_summed(int descriptor, uint64_t offset, nb::handle buffer, uint32_t crc) {
  const WritableBytes target(buffer);
  const size_t size = target.view().size;
  size_t done = 0;
  do_file_work(true, [&] {
    FileSource file(descriptor, offset + size);
    file.skip(offset);
    while (done < size) {
      map_pages(target.data() + done, std::min(size - done, kReadBytes));
      const size_t got = file.read(target.data() + done, kReadBytes);
      if (!got) break;
      crc = crc32c(target.data() + done, got, crc);
      done += got;
    }
  });
  return nb::make_tuple(done, crc);
}

}  // namespace

void bind_checksums(nb::module_& module) {
  using namespace nb::literals;
  module.def("crc32c", sum, "data"_a, "before"_a = 0);
  module.def("join_crc32c", join_crc32c);
  module.def("mask_crc32c", mask_crc32c);
  module.def("read_summed", read_summed);
}

}  // namespace feedline::python

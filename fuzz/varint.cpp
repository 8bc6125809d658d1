// Every path counts and decodes a packed list as a plain loop does, and checksums it alike.
#include "base/varint.h"

#include "base/cpu.h"
#include "base/crc32c.h"
#include "check.h"

using namespace feedline;

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  std::vector<int64_t> expected;
  bool sound = true;
  for (const uint8_t* at = data; sound && at < data + size;) {
    uint64_t value;
    sound = read_varint(at, data + size, value);
    expected.push_back(value);
  }
  use_isa(Isa::kPortable);
  const uint32_t crc = crc32c(data, size);
  for (const Isa isa : supported_isas()) {
    use_isa(isa);
    std::vector<int64_t> values(count_varints({data, size}));
    CHECK(decode_varints({data, size}, values.data()) == sound);
    CHECK(!sound || values == expected);
    CHECK(crc32c(data, size) == crc);
  }
  return 0;
}

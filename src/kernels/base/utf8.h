// Telling UTF-8 from other encodings.
#pragma once

#include "base/bytes.h"

namespace feedline {

// Whether `text` is UTF-8. Checks how the bytes are grouped, not which characters they stand for.
inline bool is_utf8(std::string_view text) {
  int awaited = 0;
  for (const uint8_t byte : text) {
    if ((byte >> 6 == 2) != (awaited > 0) || byte == 0xc0 || byte == 0xc1 || byte > 0xf4)
      return false;
    awaited = awaited ? awaited - 1 : byte < 0x80 ? 0 : byte < 0xe0 ? 1 : byte < 0xf0 ? 2 : 3;
  }
  return !awaited;
}

}  // namespace feedline

// Arrays of any integer type as packed varints, a part at a time. Signed ones are widened first.
#pragma once

#include "base/bytes.h"

namespace feedline {

struct IntegerType {
  size_t size;  // 1, 2, 4 or 8
  bool is_signed;
};

// How many bytes pack_integers may overwrite past the end of its output.
constexpr size_t kPackingSlack = 16;

size_t packed_size(IntegerType type, View integers);
// Writes the integers as varints, and returns the end of what it wrote.
uint8_t* pack_integers(IntegerType type, View integers, uint8_t* to);

struct Unpacked {
  size_t bytes = 0, count = 0;
  bool is_sound = true;  // false if a varint is too long, or its value does not fit the type
};

// Decodes varints into `to`. Stops after `most` values, or before a varint that is cut off.
Unpacked unpack_integers(IntegerType type, View packed, uint8_t* to, size_t most);

}  // namespace feedline

// The Huffman coding of a baseline JPEG's blocks.
//
// It is most of the time that libjpeg-turbo takes, and a crop must pass every block before it. This
// decoder has no branch on a coefficient, and passes unwanted blocks several symbols at a time.
// It takes only sound data, and says so if it meets anything else.
#pragma once

#include <array>
#include <vector>

#include "base/buffer.h"

namespace feedline {

// A table as a file holds it.
struct HuffmanSpec {
  std::array<uint8_t, 16> counts;  // of the codes of each length, from 1
  std::array<uint8_t, 256> symbols;
};

class HuffmanTable {
 public:
  // A symbol is a code, which gives a run of zeros and a size, and then that many bits of a value.
  struct Symbol {
    uint8_t bits;
    uint8_t advance;  // in the block's zigzag order; or kEndOfBlock, kLong or kInvalid
    uint16_t offset;  // the value is the symbol's bits plus this, in 16-bit arithmetic
  };
  // As many whole symbols as one look-up can tell the length of.
  struct Group {
    uint8_t bits, advance;
    uint8_t before_last;  // the advance without the last symbol; kLong if there is none
    uint8_t unused;
  };
  // Each of these takes any place in a block to a range of its own, past the block's end.
  static constexpr uint8_t kEndOfBlock = 80, kLong = 160, kInvalid = 64;
  static constexpr int kLookupBits = 11;

  // Does nothing if the table is already that one, as it is for most files in a row.
  void assign(const HuffmanSpec& spec, bool is_dc);
  void prepare_groups();

  // `bits` starts with a symbol, at its top. These two give kLong if they cannot tell.
  Symbol lookup(uint64_t bits) const { return symbols_[bits >> (64 - kLookupBits)]; }
  Group group(uint64_t bits) const { return groups_[bits >> (64 - kLookupBits)]; }
  Symbol search(uint64_t bits) const;

 private:
  Symbol symbol_for(uint32_t code, int length, uint8_t meaning, bool is_positive) const;

  HuffmanSpec spec_;
  bool is_dc_ = false, is_assigned_ = false, has_groups_ = false;
  // For each length: the first code that is longer, and a code's place among the symbols, less it.
  std::array<int32_t, 17> ends_, places_;
  std::array<Symbol, 1 << kLookupBits> symbols_;
  std::array<uint8_t, 1 << kLookupBits> lengths_;  // of those symbols' codes
  std::array<Group, 1 << kLookupBits> groups_;
};

// Reads the blocks of one scan that has no restart markers.
class HuffmanScan {
 public:
  static constexpr size_t kMostBlocks = 10, kMostComponents = 4;

  // One of the blocks that make up an MCU, the unit that the scan repeats.
  struct Block {
    const HuffmanTable *dc, *ac;
    size_t component;
  };

  // `data` goes on to the file's end. `memory` must outlive this.
  HuffmanScan(View data, std::vector<Block> blocks, Buffer& memory);

  // Reads an MCU into blocks of 64 zeros, or passes it if `to` is null, which needs the AC tables'
  // groups. Returns false if the data is not sound, and must not be called again then.
  bool read(int16_t (*const* to)[64]);

 private:
  template <bool kKeeps>
  bool read_blocks(int16_t (*const* to)[64]);

  struct Bits {
    void refill();
    void drop(int count);

    const uint8_t* next;
    uint64_t held = 0;  // the next bit is the top one
    unsigned count = 0;
  };

  std::vector<Block> blocks_;
  Bits bits_;
  const uint8_t* end_;
  uint16_t last_dc_[kMostComponents] = {};
};

}  // namespace feedline

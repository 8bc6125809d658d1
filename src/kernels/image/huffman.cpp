#include "image/huffman.h"

#include "image/image.h"

namespace feedline {
namespace {

using Symbol = HuffmanTable::Symbol;
constexpr unsigned kLastPlace = 63;

// For each place in the zigzag order, the coefficient's index. Places past the end give 0, so
// their stores need no branch: the DC coefficient overwrites them.
constexpr std::array<uint8_t, 256> kIndices = [] {
  std::array<uint8_t, 256> indices{};
  for (int diagonal = 0, place = 0; diagonal < 15; ++diagonal) {
    for (int step = 0; step <= diagonal; ++step) {
      const int row = diagonal % 2 ? step : diagonal - step, column = diagonal - row;
      if (row < 8 && column < 8) indices[place++] = 8 * row + column;
    }
  }
  return indices;
}();

// Copies a scan's data up to the first marker, without the 0 that follows each 0xff in it.
uint8_t* unstuff(View data, uint8_t* to) {
  for (const uint8_t *from = data.data, *end = from + data.size; from < end;) {
    const auto* found = static_cast<const uint8_t*>(std::memchr(from, 0xff, end - from));
    to = std::copy(from, found ? found : end, to);
    if (!found || found + 1 == end || found[1]) break;
    *to++ = 0xff;
    from = found + 2;
  }
  return to;
}

FEEDLINE_INLINE uint16_t value_of(Symbol symbol, uint64_t bits) {
  return (bits >> (-symbol.bits & 63)) + symbol.offset;
}

}  // namespace

// A value whose first bit is 0 is negative: its bits, less the largest number of that size.
Symbol HuffmanTable::symbol_for(uint32_t code, int length, uint8_t meaning,
                                bool is_positive) const {
  const int size = meaning & 15, run = meaning >> 4;
  const uint32_t offset = -(code << size) - (is_positive ? 0 : (1 << size) - 1);
  const int advance = is_dc_ ? (run ? kInvalid : 0) : size || run == 15 ? run + 1 : kEndOfBlock;
  return {uint8_t(length + size), uint8_t(advance), uint16_t(offset)};
}

void HuffmanTable::assign(const HuffmanSpec& spec, bool is_dc) {
  if (is_assigned_ && is_dc == is_dc_ && !std::memcmp(&spec, &spec_, sizeof spec)) return;
  spec_ = spec;
  is_dc_ = is_dc;
  is_assigned_ = true;
  has_groups_ = false;
  symbols_.fill({0, kLong, 0});
  int32_t code = 0, place = 0;
  for (int length = 1; length <= 16; ++length, code *= 2) {
    places_[length] = place - code;
    const int count = std::min({int{spec.counts[length - 1]}, (1 << length) - code, 256 - place});
    for (const int32_t end = code + count; code < end; ++code) {
      // A look-up covers the code and, if there is a value, its first bit.
      const uint8_t meaning = spec.symbols[place++];
      const int signs = meaning & 15 ? 1 : 0, spare = kLookupBits - length - signs;
      for (int sign = 0; sign <= signs && spare >= 0; ++sign) {
        const size_t first = ((code << signs) + sign) << spare;
        std::fill_n(&symbols_[first], 1 << spare, symbol_for(code, length, meaning, sign));
        std::fill_n(&lengths_[first], 1 << spare, length);
      }
    }
    ends_[length] = code;
  }
}

void HuffmanTable::prepare_groups() {
  if (std::exchange(has_groups_, true)) return;
  for (uint64_t index = 0; index < groups_.size(); ++index) {
    Group group{0, 0, kLong, 0};
    while (group.bits < kLookupBits && group.advance < kLastPlace) {
      const size_t rest = (index << group.bits) % symbols_.size();
      const Symbol next = symbols_[rest];
      if (next.advance == kLong || group.bits + lengths_[rest] > kLookupBits) break;
      group.before_last = group.advance;
      group.advance += next.advance;
      group.bits += next.bits;
    }
    groups_[index] = group;
  }
}

Symbol HuffmanTable::search(uint64_t bits) const {
  for (int length = kLookupBits; length <= 16; ++length) {
    if (const int32_t code = bits >> (64 - length); code < ends_[length]) {
      return symbol_for(code, length, spec_.symbols[places_[length] + code], bits << length >> 63);
    }
  }
  return {0, kInvalid, 0};
}

// Tops the held bits up to 56 or more, which is enough for two symbols that a look-up has found.
FEEDLINE_INLINE void HuffmanScan::Bits::refill() {
  held |= __builtin_bswap64(load<uint64_t>(next)) >> count;
  next += (63 - count) >> 3;
  count |= 56;
}

FEEDLINE_INLINE void HuffmanScan::Bits::drop(int dropped) {
  held <<= dropped;
  count -= dropped;
}

HuffmanScan::HuffmanScan(View data, std::vector<Block> blocks, Buffer& memory)
    : blocks_(std::move(blocks)) {
  // The end is checked after each MCU, whose symbols have at most four bytes each.
  constexpr size_t kPadding = kMostBlocks * 64 * 4 + 16;
  memory.reserve(data.size + kPadding);
  uint8_t* end = unstuff(data, memory.data());
  std::memset(end, 0, kPadding);
  bits_.next = memory.data();
  end_ = end;
}

template <bool kKeeps>
FEEDLINE_INLINE bool HuffmanScan::read_blocks(int16_t (*const* to)[64]) {
  Bits bits = bits_;
  for (const Block& block : blocks_) {
    const HuffmanTable& ac = *block.ac;
    int16_t* const coefficients = kKeeps ? **to++ : nullptr;
    bits.refill();
    Symbol first = block.dc->lookup(bits.held);
    if (first.advance == HuffmanTable::kLong) first = block.dc->search(bits.held);
    if (first.advance) return false;
    const uint16_t dc = last_dc_[block.component] += value_of(first, bits.held);
    bits.drop(first.bits);

    size_t place = 0;
    const auto take = [&](Symbol symbol) {
      place += symbol.advance;
      if (kKeeps) coefficients[kIndices[place]] = value_of(symbol, bits.held);
      bits.drop(symbol.bits);
      return place < kLastPlace;
    };
    // Only a group's last symbol may end the block.
    const auto pass = [&](HuffmanTable::Group group) {
      if (place + group.before_last >= kLastPlace) return take(ac.lookup(bits.held));
      place += group.advance;
      bits.drop(group.bits);
      return place < kLastPlace;
    };
    const auto step = [&] {
      return kKeeps ? take(ac.lookup(bits.held)) : pass(ac.group(bits.held));
    };
    for (;;) {
      do {
        bits.refill();
      } while (step() && step());
      if (place < HuffmanTable::kLong) break;
      place -= HuffmanTable::kLong;
      bits.refill();
      const Symbol symbol = ac.search(bits.held);
      if (!symbol.bits) return false;
      if (!take(symbol)) break;
    }
    if (place > kLastPlace && place < HuffmanTable::kEndOfBlock) return false;
    if (kKeeps) coefficients[0] = dc;
  }
  bits_ = bits;
  return bits.next - end_ <= static_cast<ptrdiff_t>(bits.count / 8);
}

bool HuffmanScan::read(int16_t (*const* to)[64]) {
  bool is_sound;
  vectorized(
      [=, result = &is_sound] { *result = to ? read_blocks<true>(to) : read_blocks<false>(to); });
  return is_sound;
}

}  // namespace feedline

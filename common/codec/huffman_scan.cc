#include "common/codec/huffman_scan.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <list>
#include <string>

namespace bevserve {
namespace {

constexpr int kCoefficients = 64;
constexpr int kEndOfBlock = 128;  // as an advance: further than any run reaches
constexpr int kLongestCode = 16;
constexpr int kQuickBits = 11;
constexpr size_t kPrefixes = size_t{1} << kQuickBits;
constexpr int kFirstRestart = 0xD0;
constexpr int kEndOfImage = 0xD9;

// One or more symbols, with the values that follow them.
struct alignas(4) CodeStep {
  uint8_t bits = 0;         // 0 for no valid code
  uint8_t advance = 0;      // in coefficients
  uint8_t before_last = 0;  // the advance without the last symbol
};

// One table's codes. Bits are at the top of a word, the next one first.
class Codes {
 public:
  struct Symbol {
    CodeStep step;
    int code_bits = 0;
  };

  Codes(const HuffmanTable& table, bool ac) : table_(table), ac_(ac) {
    for (size_t prefix = 0; prefix < kPrefixes;) {
      const Symbol symbol = Search(uint64_t{prefix} << (64 - kQuickBits), kQuickBits);
      const size_t alike = symbol.code_bits == 0 ? 1 : kPrefixes >> symbol.code_bits;
      std::fill_n(&short_[prefix], alike, symbol);
      prefix += alike;
    }
  }

  CodeStep One(uint64_t bits) const { return Search(bits, kLongestCode).step; }
  // The symbol that starts these kQuickBits bits, if its code is no longer.
  const Symbol& Short(size_t prefix) const { return short_[prefix % kPrefixes]; }

 private:
  Symbol Search(uint64_t bits, int longest) const {
    uint64_t first = 0;  // the first code of each length
    size_t index = 0;
    for (int length = 1; length <= longest; ++length) {
      const uint64_t count = table_.counts[length - 1];
      if (const uint64_t offset = (bits >> (64 - length)) - first; offset < count) {
        if (index + offset >= table_.symbols.size()) break;
        return {StepOf(table_.symbols[index + offset], length), length};
      }
      first = (first + count) * 2;
      index += count;
    }
    return {};
  }

  CodeStep StepOf(int symbol, int code_bits) const {
    const int run = symbol / 16;
    const int size = symbol % 16;
    if (ac_ ? size > 10 || (size == 0 && run != 0 && run != 15) : symbol > 11) return {};
    const int advance = ac_ && symbol == 0 ? kEndOfBlock : run + 1;
    return {static_cast<uint8_t>(code_bits + size), static_cast<uint8_t>(advance)};
  }

  HuffmanTable table_;
  bool ac_;
  std::array<Symbol, kPrefixes> short_;
};

// The tables of one kind of block. A step takes as many symbols as the next bits settle.
struct BlockCodes {
  explicit BlockCodes(const ScanLayout::Block& block)
      : tables(block), dc(block.dc, false), ac(block.ac, true) {
    for (size_t prefix = 0; prefix < kPrefixes; ++prefix) {
      opening[prefix] = Join(dc.Short(prefix).step, prefix);
      later[prefix] = Join(ac.Short(prefix).step, prefix);
    }
  }

  CodeStep Join(CodeStep all, size_t prefix) const {
    while (all.bits > 0 && all.bits < kQuickBits && all.advance < kCoefficients / 2) {
      const Codes::Symbol& next = ac.Short(prefix << all.bits);
      if (next.step.bits == 0 || all.bits + next.code_bits > kQuickBits) break;
      all.before_last = all.advance;
      all.advance += next.step.advance;
      all.bits += next.step.bits;
    }
    return all;
  }

  ScanLayout::Block tables;
  Codes dc;
  Codes ac;
  std::array<CodeStep, kPrefixes> opening;
  std::array<CodeStep, kPrefixes> later;
};

// A block of the MCU, in a ring.
struct Place {
  const BlockCodes* codes;
  const Place* next;
};

// Zeros are valid codes, so those at the end of a file with no end marker could stand in for data
// that was lost. Only this many count as data: a scan's last few flat blocks can be all zeros.
constexpr size_t kMostClosingZeros = 2;

// Moves the data up to the next marker into `out`, without its stuffing, and returns the marker.
// The end of the data counts as the marker that ends an image.
int TakeSegment(std::string_view& data, std::string& out) {
  out.clear();
  while (true) {
    const size_t escape = data.find('\xFF');
    if (data.find_first_not_of('\xFF', escape) == std::string_view::npos) break;
    const int next = static_cast<uint8_t>(data[escape + 1]);
    out.append(data.substr(0, next == 0 ? escape + 1 : escape));
    data.remove_prefix(escape + 2);
    if (next != 0) return next;
  }
  out.append(data.substr(0, data.find('\xFF')));
  out.resize(std::min(out.size(), out.find_last_not_of('\0') + 1 + kMostClosingZeros));
  data = {};
  return kEndOfImage;
}

uint64_t BitsAt(const char* bytes, size_t position) {
  uint64_t word = 0;
  std::memcpy(&word, bytes + position / 8, sizeof(word));
  return __builtin_bswap64(word) << (position % 8);
}

// A block's end cannot be predicted, so it must not be a branch.
template <typename T>
const T* Choose(bool second, const T* a, const T* b) {
  return std::array{a, b}[second];
}

bool HoldsBlocks(std::string& segment, int64_t blocks, const Place* place) {
  const size_t end = 8 * segment.size();
  segment.append(2 * sizeof(uint64_t), '\0');
  const CodeStep* steps = place->codes->opening.data();
  size_t position = 0;
  unsigned coefficient = 0;
  while (position <= end) {
    uint64_t bits = BitsAt(segment.data(), position);
    for (int i = 0; i < 2; ++i) {  // a word has 57 bits or more, and a step takes up to 27
      CodeStep step = steps[bits >> (64 - kQuickBits)];
      if (step.bits == 0 || coefficient + step.before_last >= kCoefficients) [[unlikely]] {
        step = (coefficient == 0 ? place->codes->dc : place->codes->ac).One(bits);
        if (step.bits == 0) return false;
      }
      bits <<= step.bits;
      position += step.bits;
      coefficient += step.advance;
      if (coefficient - (kCoefficients + 1) < kEndOfBlock - (kCoefficients + 1)) return false;
      const bool done = coefficient >= kCoefficients;
      steps = Choose(done, place->codes->later.data(), place->next->codes->opening.data());
      place = Choose(done, place, place->next);
      coefficient &= static_cast<unsigned>(done) - 1;
      blocks -= static_cast<int64_t>(done);
      if (blocks > 0) continue;
      const size_t used = (position + 7) / 8;
      return position <= end && IsPadding(std::string_view(segment).substr(used, end / 8 - used));
    }
  }
  return false;
}

}  // namespace

bool IsPadding(std::string_view leftover) {
  constexpr int kMostStrayBytes = 4;
  const auto is_data = [](char byte) { return byte != '\0' && byte != '\xFF'; };
  return std::ranges::count_if(leftover, is_data) <= kMostStrayBytes;
}

bool IsWholeScan(std::string_view data, const ScanLayout& layout) {
  // A camera's tables seldom change, and making their steps is a third of the work.
  constexpr size_t kMostKept = 8;
  thread_local std::list<BlockCodes> kept;
  if (kept.size() > kMostKept) kept.clear();
  std::vector<Place> ring(layout.blocks.size());
  for (size_t i = 0; i < ring.size(); ++i) {
    const auto found = std::ranges::find(kept, layout.blocks[i], &BlockCodes::tables);
    ring[i] = {found == kept.end() ? &kept.emplace_back(layout.blocks[i]) : &*found,
               &ring[(i + 1) % ring.size()]};
  }

  const int64_t interval = layout.restart_interval > 0 ? layout.restart_interval : layout.mcus;
  std::string segment;
  segment.reserve(data.size() + 2 * sizeof(uint64_t));
  for (int64_t first = 0; first < layout.mcus; first += interval) {
    const bool last = first + interval >= layout.mcus;
    const int64_t marker = last ? kEndOfImage : kFirstRestart + first / interval % 8;
    if (TakeSegment(data, segment) != marker ||
        !HoldsBlocks(segment, std::min(interval, layout.mcus - first) * std::ssize(ring),
                     ring.data()))
      return false;
  }
  return true;
}

}  // namespace bevserve

// Follows a baseline JPEG's entropy-coded data without decoding it. libjpeg takes far longer over
// this, and forgives codes that another decoder may stop at.
#pragma once

#include <array>
#include <cstdint>
#include <string_view>
#include <vector>

namespace bevserve {

// As a DHT segment has it.
struct HuffmanTable {
  std::array<uint8_t, 16> counts{};  // of the codes of each length, from 1 bit
  std::array<uint8_t, 256> symbols{};

  bool operator==(const HuffmanTable&) const = default;
};

struct ScanLayout {
  struct Block {
    HuffmanTable dc;
    HuffmanTable ac;

    bool operator==(const Block&) const = default;
  };

  std::vector<Block> blocks;  // of one MCU
  int64_t mcus = 0;
  int64_t restart_interval = 0;  // 0 if there are no restart markers
};

// Whether bytes that follow a scan's last block are harmless. Cameras fill a buffer up with 0x00 or
// 0xFF, and some leave a few stray bytes.
bool IsPadding(std::string_view leftover);

// Whether `data` holds valid codes for every block, and then no more than padding before the marker
// that ends an image. That marker may be missing.
bool IsWholeScan(std::string_view data, const ScanLayout& layout);

}  // namespace bevserve

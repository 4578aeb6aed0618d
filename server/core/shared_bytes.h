#pragma once

#include <algorithm>
#include <cstddef>
#include <memory>
#include <span>

namespace bevserve {

// Bytes that a client can reach too, and so may change at any time.
struct SharedBytes {
  std::span<std::byte> bytes;
  std::shared_ptr<const void> region;  // keeps them mapped
  bool on_gpu = false;                 // or else they are pinned on the host

  bool Overlaps(const SharedBytes& other) const {
    return region == other.region && bytes.begin() < other.bytes.end() &&
           other.bytes.begin() < bytes.end();
  }
  bool OverlapsAny(std::span<const SharedBytes> others) const {
    return std::ranges::any_of(others,
                               [this](const SharedBytes& other) { return Overlaps(other); });
  }
};

}  // namespace bevserve

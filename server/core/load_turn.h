#pragma once

#include <cstddef>

namespace bevserve {

// A frame's place among those of its stream that must be loaded in order and on one device, such
// as frames of video. It waits for this in the queue, where it holds no slot. The turn also ends
// when it is destroyed.
class LoadTurn {
 public:
  LoadTurn() = default;
  LoadTurn(const LoadTurn&) = delete;
  LoadTurn& operator=(const LoadTurn&) = delete;
  virtual ~LoadTurn() = default;

  // Whether the frame may be loaded on this device now. Once that is so, it stays so.
  virtual bool TryBegin(size_t device) = 0;
  virtual void End() = 0;
};

}  // namespace bevserve

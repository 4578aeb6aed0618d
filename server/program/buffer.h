#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

namespace bevserve {

// Where some of a frame's bytes will be, known before any of its memory is allocated.
struct Buffer {
  enum class Space : uint8_t {
    kNone,
    kDevice,   // the frame's one block of the device's memory
    kStaging,  // its pinned input buffer
    kReply,
    kKept,    // what it leaves on the device for later frames, from its turn on
    kFlags,   // pinned memory, zeros at first, in which kernels say what they noticed
    kShared,  // a client's region, from `shared_start`
  };

  Space space = Space::kNone;
  int64_t offset = 0;
  const std::byte* shared_start = nullptr;

  explicit operator bool() const { return space != Space::kNone; }
  Buffer operator+(int64_t bytes) const { return {space, offset + bytes, shared_start}; }
};

// The start of each space, for one frame.
struct FrameMemory {
  std::byte* device = nullptr;
  std::byte* staging = nullptr;
  std::byte* reply = nullptr;
  std::byte* kept = nullptr;
  std::byte* flags = nullptr;

  // Null for Space::kNone. No step writes to a shared input.
  template <typename T = std::byte>
  T* At(Buffer buffer) const {
    const std::array<std::byte*, 7> starts{
        nullptr, device, staging, reply, kept, flags, const_cast<std::byte*>(buffer.shared_start)};
    return buffer ? reinterpret_cast<T*>(starts[static_cast<size_t>(buffer.space)] + buffer.offset)
                  : nullptr;
  }
};

}  // namespace bevserve

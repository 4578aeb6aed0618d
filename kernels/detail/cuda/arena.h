#pragma once

#include <cstdint>

namespace bevserve::gpu {

// A bump allocator, which lays arrays out one after another. With null memory it only measures.
class Arena {
 public:
  explicit Arena(void* memory) : start_(reinterpret_cast<uintptr_t>(memory)) {}

  template <typename T>
  void Take(T*& array, int64_t count) {
    // NOLINTNEXTLINE(performance-no-int-to-ptr): adding to a null pointer is undefined
    array = reinterpret_cast<T*>(start_ + bytes_);
    bytes_ +=
        (count * int64_t{sizeof(T)} + kCacheLineBytes - 1) / kCacheLineBytes * kCacheLineBytes;
  }
  int64_t bytes() const { return bytes_; }

 private:
  static constexpr int64_t kCacheLineBytes = 128;

  uintptr_t start_;
  int64_t bytes_ = 0;
};

}  // namespace bevserve::gpu

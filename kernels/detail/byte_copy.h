#pragma once

#include <cstddef>
#include <cstdint>

namespace bevserve {

struct ByteCopy {
  std::byte* to = nullptr;
  const std::byte* from = nullptr;
  int64_t bytes = 0;
};

}  // namespace bevserve

// One value at a time, for kernels that read or write at scattered places.
#pragma once

#include <cstdint>

#include "kernels/views.h"

namespace bevserve::cpu {

inline float LoadAsFloat(const void* data, DType dtype, int64_t index) {
  return dtype == DType::kFloat32 ? static_cast<const float*>(data)[index]
                                  : static_cast<float>(static_cast<const _Float16*>(data)[index]);
}

inline void StoreFloat(float value, void* data, DType dtype, int64_t index) {
  if (dtype == DType::kFloat32) {
    static_cast<float*>(data)[index] = value;
  } else {
    static_cast<_Float16*>(data)[index] = static_cast<_Float16>(value);
  }
}

}  // namespace bevserve::cpu

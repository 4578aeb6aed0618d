#pragma once

#include <cstdint>

#include "kernels/views.h"

namespace bevserve::cpu {

// Reads `count` values of `dtype` as fp32.
void ToFloat(const void* source, DType dtype, int64_t count, float* out);

// Writes `count` fp32 values as `dtype`, rounding to nearest even.
void FromFloat(const float* source, int64_t count, DType dtype, void* out);

}  // namespace bevserve::cpu

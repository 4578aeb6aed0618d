#include "kernels/detail/cpu/convert.h"

#include <cstring>

// Highway compiles this file once for each instruction set. Its AVX2 target includes F16C.
#ifndef HWY_DISABLED_TARGETS
#define HWY_DISABLED_TARGETS (~(HWY_SSE2 | HWY_AVX2 | HWY_BASELINE_TARGETS))
#endif
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/detail/cpu/convert.cc"
#include <hwy/foreach_target.h>
// highway.h must come after foreach_target.h.
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace bevserve::cpu::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;

using Floats = hn::ScalableTag<float>;
using Halves = hn::Rebind<hwy::float16_t, Floats>;
constexpr auto kLanes = static_cast<int64_t>(hn::MaxLanes(Floats()));

// Without F16C, Highway emulates the conversions and widens infinity and NaN to finite values. So
// older processors use the compiler's _Float16, as does the remainder after the last whole vector.
constexpr bool kHasF16c = HWY_TARGET <= HWY_AVX2;  // better targets have lower values

void Widen(const void* source, int64_t count, float* out) {
  const auto* halves = static_cast<const hwy::float16_t*>(source);
  int64_t i = 0;
  for (; kHasF16c && i + kLanes <= count; i += kLanes)
    hn::StoreU(hn::PromoteTo(Floats(), hn::LoadU(Halves(), halves + i)), Floats(), out + i);
  for (; i < count; ++i) out[i] = static_cast<float>(static_cast<const _Float16*>(source)[i]);
}

void Narrow(const float* source, int64_t count, void* out) {
  auto* halves = static_cast<hwy::float16_t*>(out);
  int64_t i = 0;
  for (; kHasF16c && i + kLanes <= count; i += kLanes)
    hn::StoreU(hn::DemoteTo(Halves(), hn::LoadU(Floats(), source + i)), Halves(), halves + i);
  for (; i < count; ++i) static_cast<_Float16*>(out)[i] = static_cast<_Float16>(source[i]);
}

}  // namespace
}  // namespace bevserve::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace bevserve::cpu {

HWY_EXPORT(Widen);
HWY_EXPORT(Narrow);

void ToFloat(const void* source, DType dtype, int64_t count, float* out) {
  if (dtype == DType::kFloat32) {
    std::memcpy(out, source, count * sizeof(float));
  } else {
    HWY_DYNAMIC_DISPATCH(Widen)(source, count, out);
  }
}

void FromFloat(const float* source, int64_t count, DType dtype, void* out) {
  if (dtype == DType::kFloat32) {
    std::memcpy(out, source, count * sizeof(float));
  } else {
    HWY_DYNAMIC_DISPATCH(Narrow)(source, count, out);
  }
}

}  // namespace bevserve::cpu
#endif

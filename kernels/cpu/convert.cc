#include "kernels/cpu/convert.h"

#include <immintrin.h>

#include <cstring>

namespace bevserve::cpu {
namespace {

// The F16C functions convert whole groups of eight and return how many values that covered. The
// compiler's own _Float16 conversion, many times slower, takes the rest and older processors.
bool HasF16c() { return __builtin_cpu_supports("avx") && __builtin_cpu_supports("f16c"); }

[[gnu::target("avx,f16c")]] int64_t WidenF16c(const _Float16* source, int64_t count, float* out) {
  int64_t i = 0;
  for (; i + 8 <= count; i += 8) {
    const __m128i halves = _mm_loadu_si128(reinterpret_cast<const __m128i*>(source + i));
    _mm256_storeu_ps(out + i, _mm256_cvtph_ps(halves));
  }
  return i;
}

[[gnu::target("avx,f16c")]] int64_t NarrowF16c(const float* source, int64_t count, _Float16* out) {
  int64_t i = 0;
  for (; i + 8 <= count; i += 8) {
    const __m128i halves = _mm256_cvtps_ph(_mm256_loadu_ps(source + i), _MM_FROUND_TO_NEAREST_INT);
    _mm_storeu_si128(reinterpret_cast<__m128i*>(out + i), halves);
  }
  return i;
}

}  // namespace

void ToFloat(const void* source, DType dtype, int64_t count, float* out) {
  if (dtype == DType::kFloat32) {
    std::memcpy(out, source, count * sizeof(float));
    return;
  }
  const auto* halves = static_cast<const _Float16*>(source);
  for (int64_t i = HasF16c() ? WidenF16c(halves, count, out) : 0; i < count; ++i) {
    out[i] = static_cast<float>(halves[i]);
  }
}

void FromFloat(const float* source, int64_t count, DType dtype, void* out) {
  if (dtype == DType::kFloat32) {
    std::memcpy(out, source, count * sizeof(float));
    return;
  }
  auto* halves = static_cast<_Float16*>(out);
  for (int64_t i = HasF16c() ? NarrowF16c(source, count, halves) : 0; i < count; ++i) {
    halves[i] = static_cast<_Float16>(source[i]);
  }
}

}  // namespace bevserve::cpu

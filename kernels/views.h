// Borrowed descriptions of the arrays that kernels read and write. The same types serve the CPU
// and the GPU: a function says which memory it expects.
#pragma once

#include <cstdint>
#include <limits>

namespace bevserve {

enum class DType : uint8_t { kFloat32, kFloat16 };
enum class Layout : uint8_t { kChannelsFirst, kChannelsLast };

constexpr int64_t SizeOf(DType dtype) { return dtype == DType::kFloat32 ? 4 : 2; }

// No weight is less than this.
inline constexpr float kNoThreshold = -std::numeric_limits<float>::infinity();

// The weight of each frustum point, [N,D,H,W]. With null `data` every point weighs 1.
struct DepthView {
  const void* data = nullptr;
  DType dtype = DType::kFloat32;
  float threshold = kNoThreshold;  // at most 1; pooling leaves out a point that weighs less
};

// The features of each frustum pixel, [N,H,W,C].
struct FeatureView {
  const void* data = nullptr;
  DType dtype = DType::kFloat32;
  int channels = 0;
};

// A grid: [Z*C,rows,columns] or [rows,columns,Z*C], with height folded in as z*C + c.
struct GridView {
  void* data = nullptr;
  DType dtype = DType::kFloat32;
  Layout layout = Layout::kChannelsFirst;
};

// The extents of a [cameras,planes,pixels] array: depth, or features with channels first.
struct PlanarShape {
  int cameras = 0;
  int planes = 0;
  int pixels = 0;
};

// Elements from one index to the next along each axis of a PlanarShape.
struct Strides {
  int64_t camera = 0;
  int64_t plane = 0;
  int64_t pixel = 0;
};

constexpr Strides StridesOf(PlanarShape shape, Layout layout) {
  const int64_t camera = int64_t{shape.planes} * shape.pixels;
  return layout == Layout::kChannelsFirst ? Strides{camera, shape.pixels, 1}
                                          : Strides{camera, 1, shape.planes};
}

// Some planes of a larger array, such as the depth or the features in an encoder's one output.
struct StridedView {
  const void* data = nullptr;
  DType dtype = DType::kFloat32;
  Strides strides;
};

// What pooling noticed in its output. Pooling sets a field to 1 and never clears one.
struct PoolFlags {
  int32_t non_finite = 0;  // a sum is NaN or infinite
  int32_t overflow = 0;    // a finite sum became infinite as fp16
};

// The least magnitude that rounds to infinity as fp16.
inline constexpr float kFloat16Overflow = 65520.0F;

// One kept frustum point of a plan. A bilinear splat has an entry for each cell that shares it.
struct PlanEntry {
  uint32_t cell = 0;   // index into [Z,rows,columns]
  uint32_t point = 0;  // index into [N,D,H,W]
};

inline bool operator==(PlanEntry a, PlanEntry b) { return a.cell == b.cell && a.point == b.point; }

}  // namespace bevserve

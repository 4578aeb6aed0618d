// The strip pool. A warp takes a piece: for each crossing it gathers a 16 x 16 matrix of weights,
// and multiplies the strip's features by it. The block then adds its pieces in order, and writes
// their tiles in either layout.
#include <algorithm>
#include <cmath>

#include "kernels/cuda/error.h"
#include "kernels/cuda/pool_arguments.cuh"
#include "kernels/cuda/strip_layout.cuh"
#include "kernels/cuda/tensor_core.cuh"

namespace bevserve::gpu {
namespace {

struct StripTuning {
  // Depths that a lane loads before it uses the first.
  static constexpr int kStepsInFlight = 4;
  // Blocks beyond one for each patch, for the crowded ones. Any more take a second turn.
  static constexpr int kSpareBlocks = 400;
  // The sine of a camera's lean. Beyond it a strip's rays part, and cross tiles one by one.
  static constexpr double kUpright = 0.15;
  // Levels part them too. At this many the quicker plan still makes up for it.
  static constexpr int kMostLevels = 8;
};

struct StripArguments {
  StripOrder order;
  const uint32_t* ranks;
  const Crossing* crossings;
  const Piece* pieces;
  DepthView depth;
  const void* features;
  GridView grid;
  PoolFlags* flags;
};

// Where a crossing's first depth and top ray are.
struct Source {
  uint32_t rank;
  uint32_t point;
  uint32_t ray;
  uint32_t steps;

  __device__ static Source Of(Crossing crossing, const StripOrder& order) {
    const StripOrder::Place place = order.PlaceOf(crossing.strip());
    const auto [cameras, depths, height, width] = order.shape;
    const uint32_t first = crossing.first();
    return {(crossing.strip() * depths + first) * Strips::kRays,
            (place.camera * depths + first) * height * width + place.pixel,
            static_cast<uint32_t>(place.camera * height * width + place.pixel),
            static_cast<uint32_t>(crossing.steps())};
  }
};

__device__ uint32_t OfLane(uint32_t value, unsigned lane) {
  return __shfl_sync(kWholeWarp, value, static_cast<int>(lane));
}

// One value, term by term. In a product a ray's NaN or infinity reaches all of a tile, as zero
// times it; this gives it to just the cells that the ray hits. It also takes any weight.
template <typename T, int kChannels>
__device__ __noinline__ float SumSlowly(const StripArguments& a, const Piece* pieces, unsigned cell,
                                        unsigned channel) {
  const FrustumShape& shape = a.order.shape;
  float sum = 0;
  for (uint32_t i = pieces[0].first; i < pieces[(1 << pieces[0].split) - 1].end; ++i) {
    const Source source = Source::Of(a.crossings[i], a.order);
    for (uint32_t n = 0; n < source.steps * Strips::kRays; ++n) {
      if (a.ranks[source.rank + n] != pieces[0].tile * Strips::kCells + cell) continue;
      const uint32_t down = n % Strips::kRays * shape.width;
      const float weight = LoadAsFloat(a.depth.data, a.depth.dtype,
                                       source.point + n / Strips::kRays * shape.pixels() + down);
      sum = fmaf(weight,
                 static_cast<const T*>(a.features)[(source.ray + down) * kChannels + channel], sum);
    }
  }
  return sum;
}

// T is the features' type, and Weight the depths'.
template <typename T, typename Weight, int kChannels>
class StripPooler {
 public:
  // The paddings keep both layouts' reads free of bank conflicts.
  static constexpr int kCellStride = kChannels + 4;
  static constexpr int kWarpStride = Strips::kCells * kCellStride + 8;

  __device__ StripPooler(const StripArguments& arguments, float* shared)
      : a_(arguments),
        shared_(shared),
        own_(shared + threadIdx.x / kWarpSize * kWarpStride),
        lane_(threadIdx.x % kWarpSize) {}

  __device__ void Run(const Piece* block, const Piece& piece) const {
    Accumulate(piece).Store(own_, kCellStride, lane_ / 4, lane_ % 4);
    __syncthreads();
    if (a_.grid.dtype == DType::kFloat32) {
      Store<float>(block, piece);
    } else {
      Store<__half>(block, piece);
    }
  }

 private:
  using Rays = std::array<LaneFeatures<T, kChannels>, 4>;
  static constexpr int kMatrix = Strips::kCells * Strips::kRays;

  static constexpr int kSteps = StripTuning::kStepsInFlight;

  using Bits = std::conditional_t<sizeof(Weight) == 2, uint16_t, uint32_t>;

  // Some consecutive depths of one lane's ray.
  struct Points {
    std::array<uint32_t, kSteps> ranks;
    // A register each: to pack halves, the compiler would wait for each load before the next.
    std::array<uint32_t, kSteps> weights;
  };

  __device__ Rays LoadRays(uint32_t top) const {
    Rays rays;
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      rays[i].Load(
          static_cast<const T*>(a_.features) + (top + a_.order.Down(lane_ % 4 * 4 + i)) * kChannels,
          lane_ / 4);
    }
    return rays;
  }

  __device__ Points LoadPoints(uint32_t rank, uint32_t point, int steps) const {
    Points points{};
#pragma unroll
    for (int k = 0; k < kSteps; ++k) {
      if (k >= steps) continue;
      points.ranks[k] = __ldg(a_.ranks + (rank + k * Strips::kRays));
      points.weights[k] =
          __ldg(static_cast<const Bits*>(a_.depth.data) + (point + k * a_.order.shape.pixels()));
    }
    return points;
  }

  // Each half of the warp fills one matrix, and each lane its own ray's column of it.
  __device__ void AddWeights(const Points& points, int steps, uint32_t tile) const {
    float* column = own_ + lane_ / Strips::kRays * kMatrix + lane_ % Strips::kRays;
#pragma unroll
    for (int k = 0; k < kSteps; ++k) {
      const uint32_t cell = points.ranks[k] - tile * Strips::kCells;
      const float weight = sizeof(Weight) == 2 ? __half2float(__ushort_as_half(points.weights[k]))
                                               : __uint_as_float(points.weights[k]);
      if (k < steps && cell < Strips::kCells) column[cell * Strips::kRays] += weight;
    }
  }

  // Leaves zeros behind.
  __device__ LaneWeights TakeWeights(int matrix) const {
    auto* near = reinterpret_cast<float4*>(own_ + matrix * kMatrix) + lane_;
    const float4 a = near[0];
    const float4 b = near[kWarpSize];
    near[0] = near[kWarpSize] = {};
    return {a.x, a.y, a.z, a.w, b.x, b.y, b.z, b.w};
  }

  __device__ static void Multiply(TileSums<kChannels>& sums, const LaneWeights& weights,
                                  const Rays& rays) {
    if constexpr (sizeof(T) == 2 && sizeof(Weight) == 2) {
      sums.AddHalves(weights, rays);
    } else {
      sums.Add(weights, rays);
    }
  }

  __device__ TileSums<kChannels> Accumulate(const Piece& piece) const {
    TileSums<kChannels> sums;
    for (int i = 0; i < 4; ++i) reinterpret_cast<float4*>(own_)[i * kWarpSize + lane_] = {};
    __syncwarp();
    for (uint32_t batch = piece.first; batch < piece.end; batch += kWarpSize) {
      const uint32_t count = min(piece.end - batch, kWarpSize);
      const Source mine =
          lane_ < count ? Source::Of(a_.crossings[batch + lane_], a_.order) : Source{};

#pragma unroll 1
      for (uint32_t i = 0; i < count; i += 2) {
        const unsigned half = i + lane_ / Strips::kRays;
        uint32_t rank = OfLane(mine.rank, half) + lane_ % Strips::kRays;
        uint32_t point = OfLane(mine.point, half) + a_.order.Down(lane_ % Strips::kRays);
        auto steps = static_cast<int>(OfLane(mine.steps, half));
        Points points = LoadPoints(rank, point, steps);
        const Rays first = LoadRays(OfLane(mine.ray, i));
        Rays second;
        // There are not the registers for two strips of fp32.
        if constexpr (sizeof(T) == 2) second = LoadRays(OfLane(mine.ray, i + 1));
        AddWeights(points, steps, piece.tile);
#pragma unroll 1
        while (__any_sync(kWholeWarp, steps > kSteps)) {
          rank += kSteps * Strips::kRays;
          point += kSteps * a_.order.shape.pixels();
          steps -= kSteps;
          AddWeights(LoadPoints(rank, point, steps), steps, piece.tile);
        }
        __syncwarp();
        Multiply(sums, TakeWeights(0), first);
        if constexpr (sizeof(T) == 4) second = LoadRays(OfLane(mine.ray, i + 1));
        Multiply(sums, TakeWeights(1), second);
        __syncwarp();
      }
    }
    return sums;
  }

  // N values of the block's nth tile, kStep floats apart, added over its pieces.
  template <typename Out, int N, int kStep>
  __device__ Vector<Out, N> Join(const Piece* block, unsigned split, unsigned n, unsigned cell,
                                 unsigned channel) const {
    using Part = Vector<float, kStep == 1 ? N : 1>;
    const float* from = shared_ + (n << split) * kWarpStride + cell * kCellStride + channel;
    Vector<float, N> sums{};
#pragma unroll 1
    for (unsigned piece = 0; piece < 1U << split; ++piece, from += kWarpStride) {
#pragma unroll
      for (int i = 0; i < N; ++i)
        sums.values[i] += kStep == 1
                              ? reinterpret_cast<const Part*>(from)->values[kStep == 1 ? i : 0]
                              : from[i * kStep];
    }
    return Fits<Out>(sums) ? Narrow<Out>(sums, nullptr)
                           : Mend<Out, N, kStep>(a_, sums, block + (n << split), cell, channel);
  }

  template <typename Out, int N, int kStep>
  __device__ __noinline__ static Vector<Out, N> Mend(const StripArguments& a, Vector<float, N> sums,
                                                     const Piece* pieces, unsigned cell,
                                                     unsigned channel) {
#pragma unroll
    for (int i = 0; i < N; ++i) {
      if (isfinite(sums.values[i])) continue;
      sums.values[i] = SumSlowly<T, kChannels>(a, pieces, cell + (kStep == 1 ? 0 : i),
                                               channel + (kStep == 1 ? i : 0));
    }
    return Narrow<Out>(sums, a.flags);
  }

  template <typename Out>
  __device__ void Store(const Piece* block, const Piece& piece) const {
    const StripOrder& order = a_.order;
    const unsigned split = piece.split;
    const unsigned tiles = Strips::kTiles >> split;
    const unsigned first_tile = piece.tile % Strips::kTiles & ~(tiles - 1);
    const Cell corner = order.CornerOf(piece.tile / Strips::kTiles);
    auto* grid = static_cast<Out*>(a_.grid.data);
    if (a_.grid.layout == Layout::kChannelsLast) {
      constexpr int kWidth = 16 / sizeof(Out);
      constexpr int kParts = kChannels / kWidth;
#pragma unroll 1
      for (unsigned i = threadIdx.x; i < tiles * Strips::kCells * kParts; i += Strips::kThreads) {
        const unsigned n = i / kParts / Strips::kCells;
        const unsigned cell = i / kParts % Strips::kCells;
        const unsigned channel = i % kParts * kWidth;
        const Cell place = StripOrder::CellOf(corner, first_tile + n, cell);
        if (place.row >= order.rows || place.column >= order.columns) continue;
        const uint32_t index =
            (place.row * order.columns + place.column) * order.levels + place.level;
        *reinterpret_cast<Vector<Out, kWidth>*>(grid + (index * kChannels + channel)) =
            Join<Out, kWidth, 1>(block, split, n, cell, channel);
      }
      return;
    }
    // A thread writes one row of one tile in several planes. A warp's lanes go across the tiles
    // first.
    const unsigned across = min(tiles, unsigned{Strips::kAcross});
    const unsigned rows = tiles / across * Strips::kSide;
    const unsigned planes = Strips::kThreads / Strips::kSide / tiles;
    const unsigned row = threadIdx.x / (across * planes) % rows;
    const unsigned n = row / Strips::kSide * across + (threadIdx.x & (across - 1));
    const unsigned cell = row % Strips::kSide * Strips::kSide;
    const Cell place = StripOrder::CellOf(corner, first_tile + n, cell);
    if (place.row >= order.rows || place.column >= order.columns) return;
#pragma unroll 1
    for (unsigned channel = threadIdx.x / across % planes; channel < kChannels; channel += planes) {
      const auto values = Join<Out, Strips::kSide, kCellStride>(block, split, n, cell, channel);
      Out* out =
          grid + (((place.level * kChannels + channel) * order.rows + place.row) * order.columns +
                  place.column);
      if (order.columns % Strips::kSide == 0) {
        *reinterpret_cast<Vector<Out, Strips::kSide>*>(out) = values;
        continue;
      }
#pragma unroll
      for (int i = 0; i < Strips::kSide; ++i) {
        if (place.column + i < order.columns) out[i] = values.values[i];
      }
    }
  }

  const StripArguments& a_;
  float* shared_;  // for each warp, its two matrices of weights, and later its sums
  float* own_;
  unsigned lane_;
};

template <typename Pooler>
__global__ void __launch_bounds__(Strips::kThreads, 1)
    StripKernel(const __grid_constant__ StripArguments a) {
  extern __shared__ float4 shared[];  // NOLINT(modernize-avoid-c-arrays): CUDA's own syntax
  const uint32_t most = a.order.tiles();
  for (uint32_t block = blockIdx.x; block < most; block += gridDim.x) {
    const Piece* pieces = a.pieces + block * Strips::kTiles;
    const Piece piece = pieces[threadIdx.x / kWarpSize];
    const bool last = block + gridDim.x >= most || pieces[gridDim.x * Strips::kTiles].used == 0;
    if (piece.used == 0) return;
    Pooler(a, reinterpret_cast<float*>(shared)).Run(pieces, piece);
    if (last) return;
    __syncthreads();
  }
}

template <int kChannels>
auto KernelFor(DType features, DType depth) {
  if (features == DType::kFloat16) {
    return depth == DType::kFloat16 ? StripKernel<StripPooler<__half, __half, kChannels>>
                                    : StripKernel<StripPooler<__half, float, kChannels>>;
  }
  return depth == DType::kFloat16 ? StripKernel<StripPooler<float, __half, kChannels>>
                                  : StripKernel<StripPooler<float, float, kChannels>>;
}

// The code that the device would run may have been compiled for an older one.
bool HasTensorCores() {
  cudaFuncAttributes attributes{};
  const cudaError_t error =
      cudaFuncGetAttributes(&attributes, KernelFor<80>(DType::kFloat16, DType::kFloat16));
  return ToStatus(error, "describing a kernel").ok() && attributes.ptxVersion >= 80;
}

}  // namespace

bool CanPoolStrips(const Projection& projection, int channels) {
  return (channels == 64 || channels == 80) && FitsStrips(projection) && HasTensorCores();
}

bool ShouldPoolStrips(const Projection& projection, int channels) {
  const auto upright = [](const CameraProjection& camera) {
    const auto& to_ray = camera.input_to_normalised.m;
    const Vec3 down = ApplyLinear(camera.camera_to_grid, {to_ray[0][1], to_ray[1][1], 0});
    return camera.lens.model != LensModel::kEquidistant &&
           std::hypot(down.x, down.y) < StripTuning::kUpright * std::abs(down.z);
  };
  return projection.grid.levels() <= StripTuning::kMostLevels &&
         std::all_of(projection.cameras.begin(), projection.cameras.end(), upright) &&
         CanPoolStrips(projection, channels);
}

absl::Status PoolAsync(const StripPlan& plan, DepthView depth, FeatureView features, GridView grid,
                       cudaStream_t stream, PoolFlags* flags) {
  if (features.channels != 64 && features.channels != 80)
    return Invalid("features: ", features.channels, " channels; strips take 64 or 80");
  if (depth.data == nullptr) return Invalid("depth: strips need it");
  BEV_RETURN_IF_ERROR(CheckAligned(features, grid));
  const StripPlan::Storage& storage = plan.storage();
  const StripArguments arguments{storage.order,  storage.ranks, storage.crossings,
                                 storage.pieces, depth,         features.data,
                                 grid,           flags};
  const auto kernel =
      (features.channels == 64 ? KernelFor<64> : KernelFor<80>)(features.dtype, depth.dtype);
  constexpr int kSharedBytes =
      sizeof(float) * Strips::kTiles * StripPooler<float, float, 80>::kWarpStride;
  BEV_RETURN_IF_CUDA_ERROR(
      cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, kSharedBytes),
      "reserving shared memory");
  const int blocks =
      std::min(storage.order.patches() + StripTuning::kSpareBlocks, storage.order.tiles());
  kernel<<<blocks, Strips::kThreads, kSharedBytes, stream>>>(arguments);
  return CheckLaunch("StripKernel");
}

}  // namespace bevserve::gpu

// The split-gather pool. A block takes one task: it stages the task's points in shared memory,
// deals them out evenly to teams of threads that each span the channels, joins the pieces of each
// cell in order, and writes the task's cells in either layout.
#pragma once

#include <cuda_fp16.h>

#include <array>
#include <cmath>
#include <cstdint>

#include "kernels/cuda/launch.cuh"
#include "kernels/cuda/plan_layout.h"
#include "kernels/views.h"

namespace bevserve::gpu {

struct PoolTuning {
  static constexpr int kThreads = 256;
  // Holds the compiler to 64 registers.
  static constexpr int kMinBlocks = 4;
  // Feature rows that a thread loads before it uses the first, to hide L2's latency.
  static constexpr int kRowsInFlight = 4;
  // Wider features are cut into slabs along blockIdx.y, which bounds shared memory at 34 KB.
  static constexpr int kSlabChannels = 128;
};

struct PoolArguments {
  const PackedPoint* points;
  const Task* tasks;
  const TaskCounts* counts;
  uint32_t task_capacity;
  FrustumShape shape;
  int levels;
  int rows;
  int columns;
  DepthView depth;
  FeatureView features;
  GridView grid;
  PoolFlags* flags;
  int cell_stride;  // floats from one cell's sums to the next in shared memory
};

template <typename T, int N>
struct alignas(sizeof(T) * N < 16 ? sizeof(T) * N : 16) Vector {
  std::array<T, N> values;
};

struct alignas(8) StagedPoint {
  uint32_t ray_and_cell;
  float weight;

  __device__ uint32_t ray() const { return ray_and_cell >> Tiling::kCellBits; }
  __device__ int cell() const { return static_cast<int>(ray_and_cell % Tiling::kCells); }
};

// A thread owns kLoads vectors of kWidth channels each, read from features of type T.
template <typename T, int kWidth, int kLoads>
class BlockPooler {
 public:
  static constexpr int kChannelsPerThread = kWidth * kLoads;

  static constexpr size_t SharedBytes(int cell_stride) {
    return sizeof(Shared) + sizeof(float) * Tiling::kCells * cell_stride;
  }

  __device__ BlockPooler(const PoolArguments& arguments, void* shared)
      : a_(arguments),
        shared_(*static_cast<Shared*>(shared)),
        tile_(reinterpret_cast<float*>(&shared_ + 1)),
        thread_(static_cast<int>(threadIdx.x)),
        first_channel_(static_cast<int>(blockIdx.y) * PoolTuning::kSlabChannels),
        channels_(min(PoolTuning::kSlabChannels, a_.features.channels - first_channel_)),
        team_size_(channels_ / kChannelsPerThread),
        teams_(PoolTuning::kThreads / team_size_),
        team_(thread_ / team_size_),
        member_(thread_ % team_size_) {}

  __device__ void Run(const Task& task) const {
    if (team_ < teams_) {
      for (int cell = task.first_cell + team_; cell < task.end_cell; cell += teams_) {
        Put(Sums{}, cell);
      }
    }
    for (uint32_t first = task.first_point; first < task.end_point; first += Tiling::kTaskPoints) {
      const auto count = static_cast<int>(min(task.end_point - first, Tiling::kTaskPoints));
      Stage(a_.points + first, count);
      __syncthreads();
      Accumulate(count);
    }
    __syncthreads();
    if (a_.grid.dtype == DType::kFloat32) {
      Store<float>(task);
    } else {
      Store<__half>(task);
    }
  }

 private:
  using Floats = Vector<float, kWidth>;
  using Sums = std::array<Floats, kLoads>;

  struct alignas(16) Shared {
    std::array<StagedPoint, Tiling::kTaskPoints> points;
    // Each team's sum for the last cell of its piece, which the next team may continue.
    std::array<std::array<Floats, PoolTuning::kThreads>, kLoads> tails;
    std::array<uint8_t, PoolTuning::kThreads> tail_cells;
  };

  // A team's loads are side by side in memory.
  __device__ int Channel(int load) const { return (load * team_size_ + member_) * kWidth; }

  __device__ Floats& TileAt(int cell, int load) const {
    return *reinterpret_cast<Floats*>(tile_ + cell * a_.cell_stride + Channel(load));
  }

  __device__ void Put(const Sums& sums, int cell) const {
#pragma unroll
    for (int load = 0; load < kLoads; ++load) TileAt(cell, load) = sums[load];
  }

  __device__ static void Add(Floats& sum, Floats term) {
#pragma unroll
    for (int i = 0; i < kWidth; ++i) sum.values[i] += term.values[i];
  }

  // Three loops, so that each thread's loads of one kind are all in flight together.
  __device__ void Stage(const PackedPoint* __restrict__ source, int count) const {
    constexpr int kEach = Tiling::kTaskPoints / PoolTuning::kThreads;
    std::array<PackedPoint, kEach> points;
    std::array<float, kEach> weights;
    const auto slot = [&](int k) { return k * PoolTuning::kThreads + thread_; };
#pragma unroll
    for (int k = 0; k < kEach; ++k) {
      if (slot(k) < count) points[k] = source[slot(k)];
    }
#pragma unroll
    for (int k = 0; k < kEach; ++k) {
      weights[k] = slot(k) < count && a_.depth.data != nullptr
                       ? LoadAsFloat(a_.depth.data, a_.depth.dtype, points[k].index())
                       : 1.0F;
    }
#pragma unroll
    for (int k = 0; k < kEach; ++k) {
      if (slot(k) >= count) break;
      const uint32_t ray = a_.shape.RayOf(points[k].index());
      shared_.points[slot(k)] = {ray << Tiling::kCellBits | points[k].cell(), weights[k]};
    }
  }

  __device__ void Accumulate(int count) const {
    constexpr int kRows = PoolTuning::kRowsInFlight;
    const int piece = CeilDiv(count, teams_ * kRows) * kRows;
    const int begin = team_ * piece;
    const bool busy = begin < count;
    Sums sums{};
    int cell = 0;
    if (busy) {
      cell = SumPiece(begin, min(begin + piece, count), sums);
#pragma unroll
      for (int load = 0; load < kLoads; ++load) shared_.tails[load][thread_] = sums[load];
      if (member_ == 0) shared_.tail_cells[team_] = static_cast<uint8_t>(cell);
    }
    __syncthreads();

    // Of the teams whose pieces end in one cell, the first adds up the tails.
    if (!busy || (team_ > 0 && shared_.tail_cells[team_ - 1] == cell)) return;
    for (int next = team_ + 1; next * piece < count && shared_.tail_cells[next] == cell; ++next) {
#pragma unroll
      for (int load = 0; load < kLoads; ++load) {
        Add(sums[load], shared_.tails[load][next * team_size_ + member_]);
      }
    }
#pragma unroll
    for (int load = 0; load < kLoads; ++load) Add(sums[load], TileAt(cell, load));
    Put(sums, cell);
  }

  // Puts each cell that ends inside [begin, end) in the tile. Leaves the last cell's sum in `sums`
  // and returns that cell. A task with several rounds has one cell, so Put() overwrites only zeros.
  __device__ int SumPiece(int begin, int end, Sums& sums) const {
    constexpr int kRows = PoolTuning::kRowsInFlight;
    const T* __restrict__ features = static_cast<const T*>(a_.features.data) + first_channel_;
    int cell = shared_.points[begin].cell();
    for (int first = begin; first < end; first += kRows) {
      std::array<StagedPoint, kRows> points;
      std::array<std::array<Vector<T, kWidth>, kLoads>, kRows> rows;
#pragma unroll
      for (int k = 0; k < kRows; ++k) {
        points[k] = shared_.points[min(first + k, end - 1)];
        const T* row =
            features + uint64_t{points[k].ray()} * static_cast<uint32_t>(a_.features.channels);
#pragma unroll
        for (int load = 0; load < kLoads; ++load) {
          rows[k][load] = *reinterpret_cast<const Vector<T, kWidth>*>(row + Channel(load));
        }
      }
#pragma unroll
      for (int k = 0; k < kRows; ++k) {
        if (points[k].cell() != cell) {
          Put(sums, cell);
          sums = {};
          cell = points[k].cell();
        }
        // Past the end, the last point comes again with no weight.
        const float weight = first + k < end ? points[k].weight : 0.0F;
#pragma unroll
        for (int load = 0; load < kLoads; ++load) {
#pragma unroll
          for (int i = 0; i < kWidth; ++i) {
            float& sum = sums[load].values[i];
            sum = fmaf(weight, static_cast<float>(rows[k][load].values[i]), sum);
          }
        }
      }
    }
    return cell;
  }

  template <typename Out, int N>
  __device__ Vector<Out, N> Narrow(Vector<float, N> sums) const {
    constexpr float kLimit = sizeof(Out) == 2 ? kFloat16Overflow : INFINITY;
    Vector<Out, N> out;
    bool fits = true;
#pragma unroll
    for (int i = 0; i < N; ++i) {
      out.values[i] = static_cast<Out>(sums.values[i]);
      fits &= fabsf(sums.values[i]) < kLimit;
    }
    if (!fits && a_.flags != nullptr) {
#pragma unroll
      for (const float sum : sums.values) {
        if (!(fabsf(sum) < kLimit)) (isfinite(sum) ? a_.flags->overflow : a_.flags->non_finite) = 1;
      }
    }
    return out;
  }

  template <typename Out>
  __device__ void Store(const Task& task) const {
    if (a_.grid.layout == Layout::kChannelsLast) {
      StoreChannelsLast(task, static_cast<Out*>(a_.grid.data));
    } else {
      StoreChannelsFirst(task, static_cast<Out*>(a_.grid.data));
    }
  }

  // A team to a cell.
  template <typename Out>
  __device__ void StoreChannelsLast(const Task& task, Out* grid) const {
    if (team_ >= teams_) return;
    for (int cell = task.first_cell + team_; cell < task.end_cell; cell += teams_) {
      const Cell place = task.CellAt(cell);
      if (place.row >= a_.rows || place.column >= a_.columns) continue;
      const int index = (place.row * a_.columns + place.column) * a_.levels + place.level;
      Out* out = grid + int64_t{index} * a_.features.channels + first_channel_;
#pragma unroll
      for (int load = 0; load < kLoads; ++load) {
        *reinterpret_cast<Vector<Out, kWidth>*>(out + Channel(load)) =
            Narrow<Out>(TileAt(cell, load));
      }
    }
  }

  // A lane to a cell, and a warp to a few planes at a time.
  template <typename Out>
  __device__ void StoreChannelsFirst(const Task& task, Out* grid) const {
    constexpr int kPlanes = kWidth == 1 ? 1 : 4;
    constexpr int kStep = PoolTuning::kThreads / Tiling::kCells * kPlanes;
    const int cell = thread_ % Tiling::kCells;
    const Cell place = task.CellAt(cell);
    if (cell < task.first_cell || cell >= task.end_cell) return;
    if (place.row >= a_.rows || place.column >= a_.columns) return;
    const int64_t plane = int64_t{a_.rows} * a_.columns;
    Out* out = grid + (place.level * a_.features.channels + first_channel_) * plane +
               (place.row * a_.columns + place.column);
    for (int c = thread_ / Tiling::kCells * kPlanes; c < channels_; c += kStep) {
      const Vector<Out, kPlanes> values = Narrow<Out>(
          *reinterpret_cast<const Vector<float, kPlanes>*>(tile_ + cell * a_.cell_stride + c));
#pragma unroll
      for (int i = 0; i < kPlanes; ++i) out[(c + i) * plane] = values.values[i];
    }
  }

  const PoolArguments& a_;
  Shared& shared_;
  float* tile_;  // [Tiling::kCells][cell_stride]
  int thread_;
  int first_channel_;
  int channels_;
  int team_size_;
  int teams_;
  int team_;  // equals teams_ for the threads left over
  int member_;
};

template <typename Pooler>
__global__ void __launch_bounds__(PoolTuning::kThreads, PoolTuning::kMinBlocks)
    PoolKernel(const __grid_constant__ PoolArguments arguments) {
  extern __shared__ float4 shared[];  // NOLINT(modernize-avoid-c-arrays): CUDA's own syntax
  const TaskCounts counts = *arguments.counts;
  const Pooler pooler(arguments, shared);
  for (uint32_t i = blockIdx.x; i < counts.heavy + counts.light; i += gridDim.x) {
    if (i != blockIdx.x) __syncthreads();
    const Task task =
        arguments.tasks[i < counts.heavy ? i : arguments.task_capacity - 1 - (i - counts.heavy)];
    pooler.Run(task);
  }
}

}  // namespace bevserve::gpu

// The gather pool: a segmented reduction, balanced by runs rather than by cells. A block takes one
// task. It stages the task's runs in shared memory, and cuts them into equal pieces, one for each
// team: a group of threads that together span the channels. It then adds up, in a fixed order, the
// cells that lie in several pieces, and writes the task's cells in either layout.
#pragma once

#include <cuda_fp16.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <cstdint>

#include "kernels/detail/cuda/keep_in_register.cuh"
#include "kernels/detail/cuda/launch.cuh"
#include "kernels/detail/cuda/pool_common.cuh"
#include "kernels/detail/gather/layout.h"
#include "kernels/views.h"

namespace bevserve::gpu {

struct DenseTuning {
  // Small blocks: a task is a chain of dependent loads, and an SM hides them by holding many tasks.
  static constexpr int kThreads = 128;
  static constexpr int kTaskRuns = Tiling::kTaskRuns;
  // Leaves the compiler 80 registers. With fewer it spills, and with more too few tasks overlap.
  static constexpr int kMinBlocksPerSm = 6;
  // Feature rows that a thread loads before it uses the first, to hide L2's latency.
  static constexpr int kRowsInFlight = 4;
  // Likewise for the weights of a run. Few runs are longer.
  static constexpr int kDepthsInFlight = 3;
};

// A sparse grid's time goes on starting tasks and writing zeros, so an SM holds as many as it can.
struct SparseTuning : DenseTuning {
  static constexpr int kThreads = kWarpSize;
  static constexpr int kTaskRuns = Tiling::kSparseTaskRuns;
  // Leaves the compiler 64 registers. Some other GPUs hold no more than 16 blocks.
#if defined(__CUDA_ARCH__) && \
    (__CUDA_ARCH__ == 800 || __CUDA_ARCH__ == 900 || __CUDA_ARCH__ == 1000)
  static constexpr int kMinBlocksPerSm = 32;
#else
  static constexpr int kMinBlocksPerSm = 16;
#endif
  static constexpr int kRowsInFlight = 2;
};

struct GatherArguments {
  GatherPlan plan;
  DepthView depth;
  FeatureView features;
  GridView grid;
  PoolFlags* flags;
};

struct alignas(8) StagedRun {
  RunTarget target;
  float weight;
};

// A thread owns kLoads vectors of kWidth channels each, read from features of type T. kChannels is
// their channel count, or 0 if only the arguments know it. Half is the type that DType::kFloat16
// stands for: __half, or for the PyTorch operator also __nv_bfloat16.
template <typename Tuning, typename Half, typename T, int kWidth, int kLoads, int kChannels>
class BlockPooler {
 public:
  static constexpr int kThreads = Tuning::kThreads;
  static constexpr int kMinBlocksPerSm = Tuning::kMinBlocksPerSm;
  // Wider features are cut into slabs along blockIdx.y, so that a team always fits in a block.
  static constexpr int kSlabChannels = std::min(128, kThreads * kWidth * kLoads);

  static constexpr size_t SharedBytes(int channels) {
    return sizeof(Shared) + sizeof(float) * Tiling::kCells * CellStride(channels);
  }

  __device__ BlockPooler(const GatherArguments& arguments, void* shared)
      : a_(arguments),
        shared_(*static_cast<Shared*>(shared)),
        tile_(reinterpret_cast<float*>(&shared_ + 1)),
        thread_(static_cast<int>(threadIdx.x)),
        all_channels_(kChannels != 0 ? kChannels : a_.features.channels),
        first_channel_(kChannels != 0 ? 0 : static_cast<int>(blockIdx.y) * kSlabChannels),
        channels_(min(kSlabChannels, all_channels_ - first_channel_)),
        cell_stride_(CellStride(all_channels_)),
        team_size_(channels_ / (kWidth * kLoads)),
        teams_(Tuning::kThreads / team_size_),
        team_(thread_ / team_size_),
        member_(thread_ % team_size_),
        own_sums_(KeepSharedPointer(tile_ + Channel(0))),
        own_features_(KeepGlobalPointer(static_cast<const T*>(a_.features.data) + first_channel_ +
                                        Channel(0))) {}

  __device__ void Run(const Task& task) const {
    if (team_ < teams_) {
      for (int cell = task.first_cell + team_; cell < task.end_cell; cell += teams_) {
        SetCell(Sums{}, cell);
      }
    }
    for (uint32_t first = task.first_run; first < task.end_run; first += Tuning::kTaskRuns) {
      const auto count = static_cast<int>(min(task.end_run - first, Tuning::kTaskRuns));
      const int staged = a_.depth.dtype == DType::kFloat32 ? Stage<float>(first, count)
                                                           : Stage<Half>(first, count);
      __syncthreads();
      Accumulate(staged);
    }
    __syncthreads();
    if (a_.grid.dtype == DType::kFloat32) {
      Store<float>(task);
    } else {
      Store<Half>(task);
    }
  }

 private:
  using Floats = Vector<float, kWidth>;
  using Sums = std::array<Floats, kLoads>;

  static constexpr int kRunsPerThread = Tuning::kTaskRuns / kThreads;
  static constexpr int kWarps = kThreads / kWarpSize;

  struct alignas(16) Shared {
    std::array<StagedRun, Tuning::kTaskRuns> runs;
    // Each team's carry-out: its sum for the last cell of its piece, which may go on in the next.
    std::array<std::array<Floats, Tuning::kThreads>, kLoads> carries;
    std::array<uint8_t, Tuning::kThreads> carry_cells;
    std::array<std::array<int, kWarps>, kRunsPerThread> kept_runs;
  };

  // The floats from one cell's sums to the next in shared memory. It is padded to an odd number of
  // vectors, so that StoreChannelsFirst() has no bank conflicts.
  static constexpr int CellStride(int channels) {
    constexpr int kAccess = kWidth == 1 ? 1 : 4;
    const int slab = channels < kSlabChannels ? channels : kSlabChannels;
    return (slab / kAccess | 1) * kAccess;
  }

  // The first channel of one of the thread's vectors. Neighbouring threads get neighbouring
  // vectors, so that loads coalesce.
  __device__ int Channel(int load) const { return (load * team_size_ + member_) * kWidth; }

  __device__ Floats& TileAt(int cell, int load) const {
    return *reinterpret_cast<Floats*>(own_sums_ + cell * cell_stride_ + load * team_size_ * kWidth);
  }

  __device__ void SetCell(const Sums& sums, int cell) const {
#pragma unroll
    for (int load = 0; load < kLoads; ++load) TileAt(cell, load) = sums[load];
  }

  __device__ static void Add(Floats& sum, Floats term) {
#pragma unroll
    for (int i = 0; i < kWidth; ++i) sum.values[i] += term.values[i];
  }

  // Puts `count` runs in shared memory, each with the sum of its weights. Loading the runs, loading
  // the weights, and adding are separate loops, so that a thread's loads are in flight together.
  // Returns how many runs the threshold leaves. Copies of the last, with a weight of 0, pad them to
  // a multiple of kRowsInFlight.
  template <typename Weight>
  __device__ int Stage(uint32_t first, int count) const {
    constexpr int kSteps = Tuning::kDepthsInFlight;
    const auto* depth = static_cast<const Weight*>(a_.depth.data);
    const auto run_index = [&](int k) { return first + min(k * kThreads + thread_, count - 1); };
    std::array<RunDepths, kRunsPerThread> depths;
    std::array<StagedRun, kRunsPerThread> runs{};
    std::array<std::array<Weight, kSteps>, kRunsPerThread> weights{};
    const auto load = [&](int k, int step) {
      return __ldg(depth + (depths[k].first_point() + step * a_.plan.shape.pixels()));
    };
#pragma unroll
    for (int k = 0; k < kRunsPerThread && k * kThreads < count; ++k) {
      depths[k] = a_.plan.depths[run_index(k)];
      runs[k].target = a_.plan.targets[run_index(k)];
    }
#pragma unroll
    for (int k = 0; k < kRunsPerThread && k * kThreads < count && depth != nullptr; ++k) {
#pragma unroll
      for (int step = 0; step < kSteps; ++step) {
        if (step < depths[k].length()) weights[k][step] = load(k, step);
      }
    }
    unsigned kept = 0;  // a bit for each of the thread's runs
#pragma unroll
    for (int k = 0; k < kRunsPerThread && k * kThreads < count; ++k) {
      float weight = depth == nullptr ? static_cast<float>(depths[k].length()) : 0;
      bool any = depth == nullptr;
      const auto add = [&](int step, Weight term) {
        const bool counts =
            step < depths[k].length() && !(static_cast<float>(term) < a_.depth.threshold);
        weight += counts ? static_cast<float>(term) : 0;
        any |= counts;
      };
#pragma unroll
      for (int step = 0; step < kSteps; ++step) add(step, weights[k][step]);
#pragma unroll 1
      for (int step = kSteps; step < depths[k].length() && depth != nullptr; ++step)
        add(step, load(k, step));
      if (a_.plan.shares != nullptr) weight *= a_.plan.shares[run_index(k)];
      const bool exists = k * kThreads + thread_ < count;
      runs[k].weight = exists ? weight : 0;
      kept |= (exists && any ? 1U : 0U) << k;
      if (a_.depth.threshold == kNoThreshold) shared_.runs[k * kThreads + thread_] = runs[k];
    }
    return a_.depth.threshold == kNoThreshold ? count : StageKept(runs, kept);
  }

  // A stream compaction of the block's runs, which keeps their order. Returns their number.
  __device__ int StageKept(const std::array<StagedRun, kRunsPerThread>& runs, unsigned kept) const {
    std::array<int, kRunsPerThread> positions;
#pragma unroll
    for (int k = 0; k < kRunsPerThread; ++k) {
      const unsigned lanes = __ballot_sync(kWholeWarp, (kept >> k & 1) != 0);
      positions[k] = __popc(lanes & ((1U << thread_ % kWarpSize) - 1));
      if (thread_ % kWarpSize == 0) shared_.kept_runs[k][thread_ / kWarpSize] = __popc(lanes);
    }
    __syncthreads();
    int total = 0;
#pragma unroll
    for (int k = 0; k < kRunsPerThread; ++k) {
#pragma unroll
      for (int warp = 0; warp < kWarps; ++warp) {
        if (warp == thread_ / kWarpSize) positions[k] += total;
        total += shared_.kept_runs[k][warp];
      }
    }
#pragma unroll
    for (int k = 0; k < kRunsPerThread; ++k) {
      if ((kept >> k & 1) == 0) continue;
      shared_.runs[positions[k]] = runs[k];
#pragma unroll 1
      for (int i = total; positions[k] == total - 1 && i % Tuning::kRowsInFlight != 0; ++i)
        shared_.runs[i] = {runs[k].target, 0};
    }
    return total;
  }

  // Adds the staged runs to the tile's sums.
  __device__ void Accumulate(int count) const {
    constexpr int kRows = Tuning::kRowsInFlight;
    const int piece_size = CeilDiv(count, teams_ * kRows) * kRows;
    const int begin = team_ * piece_size;
    const bool busy = begin < count;
    Sums sums{};
    int cell = 0;
    if (busy) {
      cell = SumPiece(begin, min(begin + piece_size, count), sums);
#pragma unroll
      for (int load = 0; load < kLoads; ++load) shared_.carries[load][thread_] = sums[load];
      if (member_ == 0) shared_.carry_cells[team_] = static_cast<uint8_t>(cell);
    }
    __syncthreads();

    // Of the teams whose pieces end in one cell, the first adds up the carry-outs.
    if (!busy || (team_ > 0 && shared_.carry_cells[team_ - 1] == cell)) return;
    for (int next = team_ + 1; next * piece_size < count && shared_.carry_cells[next] == cell;
         ++next) {
#pragma unroll
      for (int load = 0; load < kLoads; ++load) {
        Add(sums[load], shared_.carries[load][next * team_size_ + member_]);
      }
    }
#pragma unroll
    for (int load = 0; load < kLoads; ++load) Add(sums[load], TileAt(cell, load));
    SetCell(sums, cell);
  }

  // Sums the staged runs [begin, end). It returns the last cell, whose sum it leaves in `sums`, and
  // writes the other cells to the tile. That overwrites only zeros: a task is staged more than once
  // only if it has a single cell.
  __device__ int SumPiece(int begin, int end, Sums& sums) const {
    constexpr int kRows = Tuning::kRowsInFlight;
    const uint32_t row_bytes = all_channels_ * sizeof(T);
    int cell = shared_.runs[begin].target.cell();
    for (int first = begin; first < end; first += kRows) {
      const auto runs =
          reinterpret_cast<const Vector<StagedRun, kRows>&>(shared_.runs[first]).values;
      std::array<std::array<Vector<T, kWidth>, kLoads>, kRows> rows;
#pragma unroll
      for (int k = 0; k < kRows; ++k) {
        const auto* row = reinterpret_cast<const Vector<T, kWidth>*>(
            reinterpret_cast<const std::byte*>(own_features_) +
            uint64_t{runs[k].target.ray()} * row_bytes);
#pragma unroll
        for (int load = 0; load < kLoads; ++load) rows[k][load] = row[load * team_size_];
      }
#pragma unroll
      for (int k = 0; k < kRows; ++k) {
        if (runs[k].target.cell() != cell) {
          SetCell(sums, cell);
          // This orders nothing. It makes the compiler branch round these lines, which most runs
          // skip, rather than predicate them.
          __syncwarp(__activemask());
          sums = {};
          cell = runs[k].target.cell();
        }
#pragma unroll
        for (int load = 0; load < kLoads; ++load) {
#pragma unroll
          for (int i = 0; i < kWidth; ++i) {
            float& sum = sums[load].values[i];
            sum = fmaf(runs[k].weight, static_cast<float>(rows[k][load].values[i]), sum);
          }
        }
      }
    }
    return cell;
  }

  template <typename Out>
  __device__ void Store(const Task& task) const {
    if (a_.grid.layout == Layout::kChannelsLast) {
      StoreChannelsLast(task, static_cast<Out*>(a_.grid.data));
    } else {
      StoreChannelsFirst(task, static_cast<Out*>(a_.grid.data));
    }
  }

  // Each team stores one cell at a time.
  template <typename Out>
  __device__ void StoreChannelsLast(const Task& task, Out* grid) const {
    if (team_ >= teams_) return;
    const Tiling& tiling = a_.plan.tiling;
    for (int cell = task.first_cell + team_; cell < task.end_cell; cell += teams_) {
      const int index =
          (task.sample * tiling.level_cells + task.PositionOf(cell)) * tiling.levels + task.level;
      Out* out = grid + int64_t{index} * all_channels_ + first_channel_;
#pragma unroll
      for (int load = 0; load < kLoads; ++load) {
        *reinterpret_cast<Vector<Out, kWidth>*>(out + Channel(load)) =
            Narrow<Out>(TileAt(cell, load), a_.flags);
      }
    }
  }

  // Each lane stores one cell, and each warp a few channels at a time.
  template <typename Out>
  __device__ void StoreChannelsFirst(const Task& task, Out* grid) const {
    constexpr int kPlanes = kWidth == 1 ? 1 : 4;
    constexpr int kStep = Tuning::kThreads / Tiling::kCells * kPlanes;
    const int cell = thread_ % Tiling::kCells;
    if (cell < task.first_cell || cell >= task.end_cell) return;
    const int64_t plane = a_.plan.tiling.level_cells;
    const int64_t level = task.sample * a_.plan.tiling.levels + task.level;
    Out* out = grid + (level * all_channels_ + first_channel_) * plane + task.PositionOf(cell);
    for (int c = thread_ / Tiling::kCells * kPlanes; c < channels_; c += kStep) {
      const Vector<Out, kPlanes> values = Narrow<Out>(
          *reinterpret_cast<const Vector<float, kPlanes>*>(tile_ + cell * cell_stride_ + c),
          a_.flags);
#pragma unroll
      for (int i = 0; i < kPlanes; ++i) out[(c + i) * plane] = values.values[i];
    }
  }

  const GatherArguments& a_;
  Shared& shared_;
  float* tile_;  // [Tiling::kCells][cell_stride_]
  int thread_;
  int all_channels_;
  int first_channel_;
  int channels_;  // in this slab
  int cell_stride_;
  int team_size_;
  int teams_;
  int team_;  // equals teams_ for the threads left over
  int member_;
  // The thread's first channel, of the tile's first cell and of the first ray.
  float* own_sums_;
  const T* own_features_;
};

template <typename Pooler>
__global__ void __launch_bounds__(Pooler::kThreads, Pooler::kMinBlocksPerSm)
    GatherPoolKernel(const __grid_constant__ GatherArguments arguments) {
  extern __shared__ float4 shared[];  // NOLINT(modernize-avoid-c-arrays): CUDA's own syntax
  const Task task = arguments.plan.tasks[blockIdx.x];
  if (task.end_cell != 0) Pooler(arguments, shared).Run(task);
}

}  // namespace bevserve::gpu

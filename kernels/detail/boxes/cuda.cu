// Decodes boxes in three launches:
//
//   SelectCandidates  A block for each task finds its best cells by a radix select, sorts them, and
//                     decodes and filters them.
//   MarkOverlaps      A thread for each pair of a task's candidates sets a bit if the better one
//                     suppresses the other.
//   KeepBoxes         A warp for each task makes NMS's greedy pass over those bits, and the block
//                     then writes the tasks' boxes one after another.
#include <cub/block/block_scan.cuh>

#include "kernels/cuda/error.h"
#include "kernels/detail/boxes/candidate.h"
#include "kernels/detail/boxes/cuda.h"
#include "kernels/detail/boxes/overlap.h"
#include "kernels/detail/cuda/launch.cuh"

namespace bevserve::gpu {
namespace {

constexpr int kCandidates = BoxLimits::kCandidates;
constexpr int kDigitBits = 10;  // of the radix select, which has a thread for each bin
static_assert(1 << kDigitBits == kCandidates && CandidateKey::kBits % kDigitBits == 0);
static_assert(kCandidates == kWarpSize * kWarpSize);

struct alignas(16) TaskScratch {
  std::array<Box, kCandidates> candidates;  // best first
  std::array<BoxFootprint, kCandidates> footprints;
  // Bit j of row i is set if candidate i suppresses candidate j, for j > i. The words left of the
  // diagonal are not written.
  std::array<std::array<uint32_t, kWarpSize>, kCandidates> suppresses;
  int count;
};

using BlockScan = cub::BlockScan<int, kCandidates, cub::BLOCK_SCAN_WARP_SCANS>;

struct Selection {
  BlockScan::TempStorage scan;
  std::array<int, kCandidates> histogram;
  std::array<uint64_t, kCandidates> keys;
  std::array<int, kCandidates> sorted_indices;
  int passed;  // the threshold
  int gathered;
  // The bin that holds the last wanted key, and how many keys lie above it and within it.
  int bin;
  int above_bin;
  int in_bin;
};

// A key that at least `wanted` of the `count` keys reach, and at most kCandidates. The whole block
// calls it.
__device__ uint64_t FindCutoff(const uint64_t* keys, int count, int wanted, Selection& shared) {
  const auto thread = static_cast<int>(threadIdx.x);
  uint64_t cutoff = 0;
  int above = 0;
  int reaching = count;
  for (int shift = CandidateKey::kBits - kDigitBits; reaching > kCandidates; shift -= kDigitBits) {
    shared.histogram[thread] = 0;
    __syncthreads();
#pragma unroll 4
    for (int i = thread; i < count; i += kCandidates) {
      const uint64_t digit =
          (keys[i] ^ cutoff) >> shift;  // over a digit's range if a higher one differs
      if (digit < kCandidates) atomicAdd(&shared.histogram[digit], 1);
    }
    __syncthreads();
    const int bin = kCandidates - 1 - thread;
    const int in_bin = shared.histogram[bin];
    int before = 0;
    BlockScan(shared.scan).ExclusiveSum(in_bin, before);
    if (above + before < wanted && above + before + in_bin >= wanted) {
      shared.bin = bin;
      shared.above_bin = above + before;
      shared.in_bin = in_bin;
    }
    __syncthreads();
    cutoff |= static_cast<uint64_t>(shared.bin) << shift;
    above = shared.above_bin;
    reaching = above + shared.in_bin;
  }
  return cutoff;
}

// Leaves the heat map's best indices in shared.sorted_indices, and returns how many, up to
// `wanted`. `keys` has room for all of its `logits`.
__device__ int SortBest(TaskMaps::View heatmap, int logits, float least_heat, int wanted,
                        uint64_t* keys, Selection& shared, BoxReport* report) {
  constexpr int kLoadsInFlight = 8;
  const auto thread = static_cast<int>(threadIdx.x);
  if (thread == 0) shared.passed = shared.gathered = 0;
  __syncthreads();
  bool finite = true;
  for (int first = thread; first < logits; first += kLoadsInFlight * kCandidates) {
    std::array<float, kLoadsInFlight> values;
#pragma unroll
    for (int k = 0; k < kLoadsInFlight; ++k)
      values[k] =
          LoadAsFloat(heatmap.data, heatmap.dtype, min(first + k * kCandidates, logits - 1));
#pragma unroll
    for (int k = 0; k < kLoadsInFlight; ++k) {
      const int index = first + k * kCandidates;
      finite &= isfinite(values[k]);
      if (index < logits && values[k] >= least_heat)
        keys[atomicAdd(&shared.passed, 1)] = CandidateKey::Of(values[k], index);
    }
  }
  if (!finite) report->non_finite = 1;
  __syncthreads();

  const int passed = shared.passed;
  const uint64_t cutoff = FindCutoff(keys, passed, wanted, shared);
#pragma unroll 4
  for (int i = thread; i < passed; i += kCandidates) {
    if (const uint64_t key = keys[i]; key >= cutoff)
      shared.keys[atomicAdd(&shared.gathered, 1)] = key;
  }
  __syncthreads();

  // The atomics leave the keys in any order. No two are equal, so a key's rank is how many beat it.
  const int gathered = shared.gathered;
  if (thread < gathered) {
    const uint64_t key = shared.keys[thread];
    int rank = 0;
    for (int i = 0; i < gathered; ++i) rank += shared.keys[i] > key ? 1 : 0;
    shared.sorted_indices[rank] = CandidateKey::IndexIn(key);
  }
  __syncthreads();
  return min(gathered, wanted);
}

__global__ void __launch_bounds__(kCandidates)
    SelectCandidates(const __grid_constant__ BoxDecoding decoding,
                     const __grid_constant__ BoxMaps all_maps, float least_heat,
                     TaskScratch* all_scratch, uint64_t* keys, BoxReport* report) {
  __shared__ Selection shared;
  const BoxTask& task = decoding.tasks[blockIdx.x];
  const TaskMaps& maps = all_maps[blockIdx.x];
  const int best = SortBest(maps[BoxMap::kHeatmap], task.classes * decoding.cells(), least_heat,
                            decoding.max_num, keys + int64_t{task.first_class} * decoding.cells(),
                            shared, report);
  Box box{};
  bool passes = false;
  if (static_cast<int>(threadIdx.x) < best) {
    box = DecodeBox(
        decoding, task, maps, shared.sorted_indices[threadIdx.x],
        [](const TaskMaps::View& map, int64_t i) { return LoadAsFloat(map.data, map.dtype, i); });
    if (!IsFinite(box)) report->non_finite = 1;
    passes = PassesFilters(decoding, box);
  }
  int place = 0;
  int count = 0;
  BlockScan(shared.scan).ExclusiveSum(passes ? 1 : 0, place, count);
  TaskScratch& scratch = all_scratch[blockIdx.x];
  if (threadIdx.x == 0) scratch.count = min(count, MostForNms(decoding, task));
  if (!passes) return;
  scratch.candidates[place] = box;
  scratch.footprints[place] = FootprintOf(decoding, box);
}

// A warp makes word blockIdx.x of one row, for task blockIdx.z.
__global__ void MarkOverlaps(const __grid_constant__ BoxDecoding decoding,
                             TaskScratch* all_scratch) {
  TaskScratch& scratch = all_scratch[blockIdx.z];
  const auto word = static_cast<int>(blockIdx.x);
  const auto better = static_cast<int>(blockIdx.y * blockDim.y + threadIdx.y);
  const int other = word * kWarpSize + static_cast<int>(threadIdx.x);
  const int count = scratch.count;
  if (word * kWarpSize >= count || better >= count || word < better / kWarpSize) return;
  const bool suppresses =
      other > better && other < count &&
      Suppresses(decoding.tasks[blockIdx.z], scratch.footprints[better], scratch.footprints[other]);
  const uint32_t bits = __ballot_sync(kWholeWarp, suppresses);
  if (threadIdx.x == 0) scratch.suppresses[better][word] = bits;
}

// Lists the candidates that the output has, and returns how many. The whole warp calls it. Lane w
// holds word w of the bits of suppressed candidates. It takes 32 rows at a time, so that their
// loads overlap and the serial part is all in one lane's registers.
__device__ int Suppress(const BoxDecoding& decoding, const BoxTask& task,
                        const TaskScratch& scratch, uint16_t* reported) {
  const auto lane = static_cast<int>(threadIdx.x % kWarpSize);
  const uint32_t lanes_below = (1U << lane) - 1;
  const int count = scratch.count;
  uint32_t suppressed = 0;
  int kept = 0;
  int listed = 0;
  for (int first = 0; first < count && kept < decoding.post_max_size; first += kWarpSize) {
    const int diagonal = first / kWarpSize;
    const bool has_word = lane >= diagonal && lane * kWarpSize < count;
    std::array<uint32_t, kWarpSize> rows;
#pragma unroll
    for (int i = 0; i < kWarpSize; ++i)
      rows[i] = has_word && first + i < count ? scratch.suppresses[first + i][lane] : 0;
    const bool is_wanted =
        first + lane < count && IsReported(decoding, task, scratch.candidates[first + lane]);
    uint32_t within = suppressed;
#pragma unroll
    for (int i = 0; i < kWarpSize; ++i) within |= (within >> i & 1) == 0 ? rows[i] : 0;
    const uint32_t keep = ~__shfl_sync(kWholeWarp, within, diagonal);
#pragma unroll
    for (int i = 0; i < kWarpSize; ++i) suppressed |= (keep >> i & 1) != 0 ? rows[i] : 0;

    const bool is_listed = is_wanted && (keep >> lane & 1) != 0 &&
                           kept + __popc(keep & lanes_below) < decoding.post_max_size;
    const uint32_t listing = __ballot_sync(kWholeWarp, is_listed);
    if (is_listed) reported[listed + __popc(listing & lanes_below)] = first + lane;
    kept += __popc(keep);
    listed += __popc(listing);
  }
  return listed;
}

constexpr int kKeepThreads = BoxLimits::kTasks * kWarpSize;

__global__ void __launch_bounds__(kKeepThreads)
    KeepBoxes(const __grid_constant__ BoxDecoding decoding, const TaskScratch* scratch, Box* boxes,
              BoxReport* report) {
  __shared__ std::array<std::array<uint16_t, kCandidates>, BoxLimits::kTasks> reported;
  __shared__ std::array<int, BoxLimits::kTasks> counts;
  const auto thread = static_cast<int>(threadIdx.x);
  if (const int task = thread / kWarpSize; task < decoding.task_count) {
    const int count =
        Suppress(decoding, decoding.tasks[task], scratch[task], reported[task].data());
    if (thread % kWarpSize == 0) counts[task] = count;
  }
  __syncthreads();
  int total = 0;
  for (int task = 0; task < decoding.task_count; total += counts[task++]) {
    for (int i = thread; i < counts[task]; i += kKeepThreads)
      boxes[total + i] = AsReported(decoding, scratch[task].candidates[reported[task][i]]);
  }
  auto* values = reinterpret_cast<float*>(boxes);
  for (int i = total * Box::kColumns + thread; i < decoding.most_boxes() * Box::kColumns;
       i += kKeepThreads)
    values[i] = 0;
  if (thread == 0) report->count = total;
}

}  // namespace

int64_t BoxScratchBytes(const BoxDecoding& decoding) {
  const BoxTask& last = decoding.tasks[decoding.task_count - 1];
  const int64_t logits = int64_t{last.first_class + last.classes} * decoding.cells();
  return decoding.task_count * int64_t{sizeof(TaskScratch)} + logits * int64_t{sizeof(uint64_t)};
}

absl::Status DecodeBoxesAsync(const BoxDecoding& decoding, const BoxMaps& maps, Box* boxes,
                              BoxReport* report, void* scratch, cudaStream_t stream) {
  auto* tasks = static_cast<TaskScratch*>(scratch);
  auto* keys = reinterpret_cast<uint64_t*>(tasks + decoding.task_count);
  SelectCandidates<<<decoding.task_count, kCandidates, 0, stream>>>(
      decoding, maps, LeastHeat(decoding), tasks, keys, report);
  BEV_RETURN_IF_ERROR(CheckLaunch("SelectCandidates"));
  constexpr int kRowsInABlock = kBlockSize / kWarpSize;
  const dim3 blocks(CeilDiv(decoding.max_num, kWarpSize), CeilDiv(decoding.max_num, kRowsInABlock),
                    decoding.task_count);
  MarkOverlaps<<<blocks, dim3(kWarpSize, kRowsInABlock), 0, stream>>>(decoding, tasks);
  BEV_RETURN_IF_ERROR(CheckLaunch("MarkOverlaps"));
  KeepBoxes<<<1, kKeepThreads, 0, stream>>>(decoding, tasks, boxes, report);
  return CheckLaunch("KeepBoxes");
}

}  // namespace bevserve::gpu

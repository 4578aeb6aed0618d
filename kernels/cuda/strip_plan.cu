// Builds a strip plan in four launches. Each tile gets a bit for each strip that crosses it, and
// counting the bits before one gives its crossing's place: an order that needs no sort.
#include <algorithm>
#include <new>

#include "kernels/cuda/error.h"
#include "kernels/cuda/strip_layout.cuh"

namespace bevserve::gpu {
namespace {

// Blocks are ordered by the power of two of their warps' load; bucket 0 holds the largest.
constexpr int kBuckets = 8;
constexpr int kStripThreads = 256;

struct Mailbox {
  std::array<CameraProjection, kMaxCameras> cameras;
  std::array<double, kMaxDepthBins> depths;
  std::array<uint32_t, kMaxCameras> points;
};

struct alignas(16) Counts {
  std::array<uint32_t, kMaxCameras> points;
  std::array<uint32_t, kBuckets> blocks;
  uint32_t crossings;
};

// A patch's crossings, and its blocks' place in their bucket. Neither place affects a result.
struct Patch {
  std::array<uint32_t, Strips::kTiles + 1> starts;
  uint32_t split;
  uint32_t bucket;
  uint32_t place;
};

// Device pointers. Those from `pieces` to `bits` are side by side, and start as zeros.
struct Building {
  StripOrder order;
  Grid grid;
  ImageSize input;
  uint32_t load;  // the most crossings that a warp should take
  Piece* pieces = nullptr;
  Counts* counts = nullptr;
  uint32_t* bits = nullptr;    // [tiles,words]
  uint32_t* places = nullptr;  // likewise: of the word's first crossing
  Patch* patches = nullptr;
  CameraProjection* cameras = nullptr;
  double* depths = nullptr;
  uint32_t* ranks = nullptr;
  Crossing* crossings = nullptr;
  std::byte* end = nullptr;
};

// Lays the arrays out from `memory`, which may be null to measure them.
Building LayOut(const StripPlan::Storage& storage, std::byte* memory) {
  const StripOrder& order = storage.order;
  auto next = reinterpret_cast<uintptr_t>(memory);
  const auto take = [&](auto*& array, int64_t count) {
    // NOLINTNEXTLINE(performance-no-int-to-ptr): adding to a null pointer is undefined
    array = reinterpret_cast<std::remove_reference_t<decltype(array)>>(next);
    next += CeilDiv<uintptr_t>(count * sizeof(*array), 128) * 128;
  };
  // A small frame is bound by latency, so its warps get little each.
  Building b{order, storage.grid, storage.input, order.ranks() < 1'000'000 ? 8U : 32U};

  const int64_t words = int64_t{order.tiles()} * order.words();
  take(b.pieces, int64_t{order.tiles()} * Strips::kTiles);
  take(b.counts, 1);
  take(b.bits, words);
  take(b.places, words);
  take(b.patches, order.patches());
  take(b.cameras, order.shape.cameras);
  take(b.depths, order.shape.depths);
  take(b.ranks, order.ranks());
  take(b.crossings, std::min(order.shape.points(), 32 * words));
  take(b.end, 0);
  return b;
}

__global__ void Prepare(const __grid_constant__ Building b, const Mailbox* mailbox) {
  const int64_t i = GlobalThread();
  const int64_t camera_words = b.order.shape.cameras * sizeof(CameraProjection) / sizeof(uint64_t);
  if (i < camera_words) {
    reinterpret_cast<uint64_t*>(b.cameras)[i] =
        reinterpret_cast<const uint64_t*>(mailbox->cameras.data())[i];
  } else if (i - camera_words < b.order.shape.depths) {
    b.depths[i - camera_words] = mailbox->depths[i - camera_words];
  }
  if (uint4* zero = reinterpret_cast<uint4*>(b.pieces) + i;
      zero < reinterpret_cast<uint4*>(b.places))
    *zero = {};
}

// Whether this lane's point is in the grid, and in another tile than the ray above it.
__device__ bool StartsTile(uint32_t rank) {
  const uint32_t above = __shfl_up_sync(kWholeWarp, rank, 1);
  return rank != Strips::kOutside &&
         (threadIdx.x % Strips::kRays == 0 || above / Strips::kCells != rank / Strips::kCells);
}

// A block to a strip, and a thread to every sixteenth depth of one ray.
__global__ void __launch_bounds__(kStripThreads) Trace(const __grid_constant__ Building b) {
  __shared__ std::array<std::array<double, 6>, Strips::kRays> rays;
  const FrustumShape& shape = b.order.shape;
  const uint32_t strip = blockIdx.x;
  const StripOrder::Place place = b.order.PlaceOf(strip);
  const auto thread = static_cast<int>(threadIdx.x);
  const int row = thread % Strips::kRays;
  if (thread < Strips::kRays) {
    const auto [o, d] = TraceRay(b.cameras, shape, b.input,
                                 place.camera * shape.pixels() + place.pixel + b.order.Down(row));
    rays[row] = {o.x, o.y, o.z, d.x, d.y, d.z};
  }
  __syncthreads();
  const auto& r = rays[row];
  const bool own = row >= place.first_row && row < shape.height;
  const Ray ray{{r[0], r[1], r[2]}, {r[3], r[4], r[5]}};
  const int count = shape.depths * Strips::kRays;
  uint32_t points = 0;
  for (int first = 0; first < count; first += kStripThreads) {
    const int i = first + thread;
    const Cell cell = i < count && own ? CellAt(b.grid, ray, b.depths[i / Strips::kRays]) : Cell{};
    const uint32_t rank = cell.inside() ? b.order.RankOf(cell) : Strips::kOutside;
    if (i < count) b.ranks[strip * count + i] = rank;
    if (StartsTile(rank))
      atomicOr(&b.bits[rank / Strips::kCells * b.order.words() + strip / 32], 1U << strip % 32);
    points += __popc(__ballot_sync(kWholeWarp, cell.inside()));
  }
  if (thread % kWarpSize == 0) atomicAdd(&b.counts->points[place.camera], points);
}

__device__ uint32_t SumUpTo(uint32_t value, unsigned lane) {
  for (unsigned step = 1; step < kWarpSize; step *= 2) {
    const uint32_t other = __shfl_up_sync(kWholeWarp, value, step);
    if (lane >= step) value += other;
  }
  return value;
}

// A block to a patch and a warp to a tile: makes room for their crossings.
__global__ void __launch_bounds__(Strips::kThreads) Reserve(const __grid_constant__ Building b) {
  __shared__ Patch patch;
  const unsigned lane = threadIdx.x % kWarpSize;
  const unsigned warp = threadIdx.x / kWarpSize;
  const uint32_t words = b.order.words();
  const uint32_t row = (blockIdx.x * Strips::kTiles + warp) * words;
  const auto for_each_word = [&](auto visit) {
    uint32_t total = 0;
    for (unsigned first = 0; first < words; first += kWarpSize) {
      const uint32_t own = first + lane < words ? __popc(b.bits[row + first + lane]) : 0;
      const uint32_t through = total + SumUpTo(own, lane);
      if (own != 0) visit(row + first + lane, through - own);
      total = __shfl_sync(kWholeWarp, through, kWarpSize - 1);
    }
    return total;
  };
  const uint32_t count = for_each_word([](uint32_t, uint32_t) {});
  if (lane == 0) patch.starts[warp + 1] = count;
  __syncthreads();
  if (threadIdx.x == 0) {
    uint32_t total = 0;
    uint32_t most = 0;
    for (int i = 1; i <= Strips::kTiles; ++i) {
      total += patch.starts[i];
      most = max(most, patch.starts[i]);
    }
    patch.split = 0;
    while (1 << patch.split < Strips::kTiles && most > b.load << patch.split) ++patch.split;
    patch.bucket = max(0, __clz(static_cast<int>(most >> patch.split | 1)) - (32 - kBuckets));
    patch.starts[0] = atomicAdd(&b.counts->crossings, total);
    patch.place = atomicAdd(&b.counts->blocks[patch.bucket], 1U << patch.split);
    for (int i = 1; i <= Strips::kTiles; ++i) patch.starts[i] += patch.starts[i - 1];
    b.patches[blockIdx.x] = patch;
  }
  __syncthreads();
  const uint32_t start = patch.starts[warp];
  for_each_word([&](uint32_t word, uint32_t before) { b.places[word] = start + before; });
  for (uint32_t i = lane; i < count; i += kWarpSize) b.crossings[start + i] = {};
}

__device__ void WriteCrossings(const Building& b, uint32_t strip) {
  const int count = b.order.shape.depths * Strips::kRays;
  // Three loops, so that a thread's loads of one kind are all in flight together.
  constexpr int kEach = 4;
  for (int first = 0; first < count; first += kEach * kStripThreads) {
    const auto point = [&](int k) {
      return first + k * kStripThreads + static_cast<int>(threadIdx.x);
    };
    std::array<uint32_t, kEach> ranks;
    std::array<uint32_t, kEach> places;
#pragma unroll
    for (int k = 0; k < kEach; ++k)
      ranks[k] = point(k) < count ? b.ranks[strip * count + point(k)] : Strips::kOutside;
#pragma unroll
    for (int k = 0; k < kEach; ++k) {
      const uint32_t word = ranks[k] / Strips::kCells * b.order.words() + strip / 32;
      places[k] = StartsTile(ranks[k])
                      ? b.places[word] + __popc(b.bits[word] & ((1U << strip % 32) - 1))
                      : Strips::kOutside;
    }
#pragma unroll
    for (int k = 0; k < kEach; ++k) {
      if (places[k] == Strips::kOutside) continue;
      atomicMax(&b.crossings[places[k]].strip_and_first,
                Crossing::Pack(strip, point(k) / Strips::kRays));
      atomicMax(&b.crossings[places[k]].end, point(k) / Strips::kRays + 1U);
    }
  }
}

// The nth warp of a patch's blocks, if it has that many.
__device__ void WritePiece(const Building& b, uint32_t index, uint32_t n) {
  const Patch& patch = b.patches[index];
  const uint32_t tile = n >> patch.split;
  if (tile >= Strips::kTiles) return;
  uint32_t block = patch.place;
  for (uint32_t bucket = 0; bucket < patch.bucket; ++bucket) block += b.counts->blocks[bucket];
  const uint32_t end = patch.starts[tile + 1];
  // A warp takes crossings in pairs.
  const uint32_t each = CeilDiv(end - patch.starts[tile], 2U << patch.split) * 2;
  const uint32_t first = min(patch.starts[tile] + (n - (tile << patch.split)) * each, end);
  b.pieces[block * Strips::kTiles + n] = {first, min(first + each, end),
                                          index * Strips::kTiles + tile,
                                          static_cast<uint16_t>(patch.split), 1};
}

constexpr int kMostWarps = Strips::kTiles * Strips::kTiles;  // for one patch

// Three jobs in one launch.
__global__ void __launch_bounds__(kStripThreads)
    Finish(const __grid_constant__ Building b, Mailbox* mailbox) {
  const auto block = static_cast<int>(blockIdx.x);
  const auto thread = static_cast<int>(threadIdx.x);
  if (block == 0 && thread < b.order.shape.cameras)
    mailbox->points[thread] = b.counts->points[thread];
  if (block < b.order.strips()) return WriteCrossings(b, block);
  const int i = (block - b.order.strips()) * kStripThreads + thread;
  if (i / kMostWarps < b.order.patches()) WritePiece(b, i / kMostWarps, i % kMostWarps);
}

}  // namespace

StripPlan::StripPlan() = default;
StripPlan::StripPlan(StripPlan&&) noexcept = default;
StripPlan& StripPlan::operator=(StripPlan&&) noexcept = default;
StripPlan::~StripPlan() = default;

int64_t StripPlan::bytes() const { return storage_->memory.bytes(); }

absl::StatusOr<StripPlan> StripPlan::AllocateAsync(const Projection& projection,
                                                   StreamContext context) {
  if (!FitsStrips(projection)) return Invalid("the frustum and the grid are too large for strips");
  StripPlan plan;
  plan.storage_ = std::make_unique<Storage>(Storage{
      {projection.shape, projection.grid}, projection.grid, projection.input, DeviceBuffer()});
  Storage& storage = *plan.storage_;
  const auto bytes = reinterpret_cast<int64_t>(LayOut(storage, nullptr).end);
  BEV_ASSIGN_OR_RETURN(storage.memory, DeviceBuffer::AllocateAsync(bytes, context));
  const Building arrays = LayOut(storage, storage.memory.data());
  storage.ranks = arrays.ranks;
  storage.crossings = arrays.crossings;
  storage.pieces = arrays.pieces;
  return plan;
}

absl::StatusOr<std::vector<PlanEntry>> StripPlan::Entries(cudaStream_t stream) const {
  const StripOrder& order = storage_->order;
  std::vector<uint32_t> ranks(order.ranks());
  BEV_RETURN_IF_CUDA_ERROR(
      cudaMemcpyAsync(ranks.data(), storage_->ranks, ranks.size() * sizeof(uint32_t),
                      cudaMemcpyDeviceToHost, stream),
      "downloading a plan");
  BEV_RETURN_IF_CUDA_ERROR(cudaStreamSynchronize(stream), "downloading a plan");
  const FrustumShape& shape = order.shape;
  std::vector<PlanEntry> entries;
  for (uint32_t i = 0; i < ranks.size(); ++i) {
    if (ranks[i] == Strips::kOutside) continue;
    const StripOrder::Place place = order.PlaceOf(i / Strips::kRays / shape.depths);
    const int ray = place.camera * shape.pixels() + place.pixel +
                    static_cast<int>(i % Strips::kRays) * shape.width;
    const uint32_t tile = ranks[i] / Strips::kCells;
    const Cell cell = StripOrder::CellOf(order.CornerOf(tile / Strips::kTiles),
                                         tile % Strips::kTiles, ranks[i] % Strips::kCells);
    entries.push_back({IndexOf(storage_->grid, cell),
                       shape.PointOf(ray, static_cast<int>(i / Strips::kRays) % shape.depths)});
  }
  const auto key = [&](PlanEntry e) { return std::tuple(e.cell, shape.RayOf(e.point), e.point); };
  std::sort(entries.begin(), entries.end(),
            [&](PlanEntry a, PlanEntry b) { return key(a) < key(b); });
  return entries;
}

absl::StatusOr<StripPlanner> StripPlanner::Create() {
  BEV_ASSIGN_OR_RETURN(PinnedBuffer mailbox, MakePinned(sizeof(Mailbox)));
  new (mailbox.get()) Mailbox{};
  return StripPlanner(std::move(mailbox));
}

void StripPlanner::Stage(const Projection& projection) {
  auto& mailbox = *reinterpret_cast<Mailbox*>(mailbox_.get());
  std::copy(projection.cameras.begin(), projection.cameras.end(), mailbox.cameras.begin());
  std::copy(projection.depths.begin(), projection.depths.end(), mailbox.depths.begin());
  cameras_ = projection.shape.cameras;
}

absl::Status StripPlanner::BuildAsync(StripPlan& plan, cudaStream_t stream) {
  const Building b = LayOut(plan.storage(), plan.storage().memory.data());
  auto* mailbox = reinterpret_cast<Mailbox*>(mailbox_.get());
  const int64_t zeros = reinterpret_cast<uint4*>(b.places) - reinterpret_cast<uint4*>(b.pieces);
  Prepare<<<BlocksFor(std::max<int64_t>(zeros, sizeof(Mailbox) / sizeof(uint64_t))), kBlockSize, 0,
            stream>>>(b, mailbox);
  Trace<<<b.order.strips(), kStripThreads, 0, stream>>>(b);
  Reserve<<<b.order.patches(), Strips::kThreads, 0, stream>>>(b);
  Finish<<<b.order.strips() + CeilDiv(b.order.patches() * kMostWarps, kStripThreads), kStripThreads,
           0, stream>>>(b, mailbox);
  return CheckLaunch("building a strip plan");
}

std::vector<int64_t> StripPlanner::points_per_camera() const {
  const auto& points = reinterpret_cast<const Mailbox*>(mailbox_.get())->points;
  return {points.begin(), points.begin() + cameras_};
}

}  // namespace bevserve::gpu

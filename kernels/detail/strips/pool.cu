// The strip pool's kernel, and its launch.
#include "kernels/cuda/error.h"
#include "kernels/detail/cuda/dependent_launch.cuh"
#include "kernels/detail/strips/device.h"
#include "kernels/detail/strips/epilogue.cuh"

namespace bevserve::gpu {
namespace {

// A persistent kernel: each SM has one block, which takes one of the plan's tasks in each
// iteration. Tasks are ordered largest first, so later iterations hand them out in reverse to even
// out the blocks' totals. blockIdx.y is the slab of channels.
template <typename Mainloop>
__global__ void __launch_bounds__(Strips::kThreads, 1)
    StripPoolKernel(const __grid_constant__ StripPoolArguments a) {
  extern __shared__ float4 shared[];  // NOLINT(modernize-avoid-c-arrays): CUDA's own syntax
  const uint32_t tasks = __ldg(a.task_count);
  const auto task_of = [](uint32_t iteration) {
    return iteration * gridDim.x + (iteration == 0 ? blockIdx.x : gridDim.x - 1 - blockIdx.x);
  };
  // The warp loads its pieces for 32 iterations at once, one into each lane: x is Piece::first and
  // y is Piece::end. An iteration loads a chunk for the next, so it loads again after 31.
  constexpr uint32_t kIterationsPerLoad = kWarpSize - 1;
  uint4 pieces{};
  const auto load_pieces = [&](uint32_t first_iteration) {
    const uint32_t task = task_of(first_iteration + threadIdx.x % kWarpSize);
    pieces = task < tasks ? __ldg(reinterpret_cast<const uint4*>(a.pieces) + task * Strips::kWarps +
                                  threadIdx.x / kWarpSize)
                          : uint4{};
  };
  const auto broadcast = [](uint32_t word, uint32_t lane) {
    return __shfl_sync(kWholeWarp, word, static_cast<int>(lane));
  };
  Mainloop mainloop(a, StripEpilogue<Mainloop>::WarpPart(reinterpret_cast<float*>(shared)));
  // This reads only the plan, so it need not wait for ReorderInputs.
  load_pieces(0);
  uint2 next = Mainloop::LoadChunk(a, broadcast(pieces.x, 0), broadcast(pieces.y, 0));
  GridDependencySynchronize();
#pragma unroll 1
  for (uint32_t iteration = 0, lane = 0; task_of(iteration) < tasks; ++iteration, ++lane) {
    if (lane == kIterationsPerLoad) {
      load_pieces(iteration);
      lane = 0;
    }
    const uint2 chunk = next;
    next = Mainloop::LoadChunk(a, broadcast(pieces.x, lane + 1), broadcast(pieces.y, lane + 1));
    const auto sums = mainloop.Sum(broadcast(pieces.x, lane), broadcast(pieces.y, lane), chunk);
    // The epilogue does not read `first` or `end`.
    const uint4 words{0, 0, broadcast(pieces.z, lane), broadcast(pieces.w, lane)};
    Piece piece;
    memcpy(&piece, &words, sizeof(piece));
    StripEpilogue<Mainloop>(a, piece, reinterpret_cast<float*>(shared)).Store(sums);
  }
}

// One instantiation of StripPoolKernel.
struct Variant {
  void* kernel;
  int shared_bytes;
};

template <typename T, typename Weight, bool kScaled, int kChannels>
Variant VariantOf() {
  using Mainloop = StripMainloop<T, Weight, kScaled, kChannels>;
  return {reinterpret_cast<void*>(StripPoolKernel<Mainloop>),
          StripEpilogue<Mainloop>::kSharedBytes};
}

// Every instantiation for one width of slab.
template <int kChannels>
struct Variants {
  Variant fp32 = VariantOf<float, float, false, kChannels>();
  Variant fp16 = VariantOf<__half, __half, false, kChannels>();
  Variant fp16_with_fp32_weights = VariantOf<__half, float, false, kChannels>();
  Variant fp16_with_softmax = VariantOf<__half, float, true, kChannels>();

  Variant For(DType features, const StripScratch& scratch) const {
    if (features == DType::kFloat32) return fp32;
    if (scratch.scaled) return fp16_with_softmax;
    return scratch.weight_dtype == DType::kFloat16 ? fp16 : fp16_with_fp32_weights;
  }

  absl::Status AllowSharedMemory() const {
    for (const Variant& variant : {fp32, fp16, fp16_with_fp32_weights, fp16_with_softmax}) {
      BEV_RETURN_IF_CUDA_ERROR(
          cudaFuncSetAttribute(variant.kernel, cudaFuncAttributeMaxDynamicSharedMemorySize,
                               variant.shared_bytes),
          "reserving shared memory");
    }
    return absl::OkStatus();
  }
};

Variant VariantFor(DType features, const StripScratch& scratch) {
  if (scratch.slab_channels == kNarrowestSlab)
    return Variants<kNarrowestSlab>().For(features, scratch);
  if (scratch.slab_channels == kNarrowSlab) return Variants<kNarrowSlab>().For(features, scratch);
  return Variants<kWideSlab>().For(features, scratch);
}

absl::Status LaunchPoolAsync(StripPoolArguments arguments, DType features,
                             const StripDevice& device, cudaStream_t stream) {
  const StripScratch& scratch = arguments.scratch;
  const Variant variant = VariantFor(features, scratch);
  void* address = &arguments;
  return LaunchAsync(
      {variant.kernel, dim3(device.multiprocessors, scratch.slabs), dim3(Strips::kThreads),
       static_cast<unsigned>(variant.shared_bytes), &address, nullptr},
      device.has_dependent_launch(), stream);
}

// Grids are indexed in 32 bits, and stored eight channels at a time.
bool TakesChannels(const Grid& grid, int channels) {
  return channels > 0 && channels <= kMaxChannels && channels % 8 == 0 &&
         grid.cells() * channels < int64_t{1} << 31;
}

int64_t ScratchBytesFor(const StripIndexer& indexer, const EncodedView& inputs) {
  Arena arena(nullptr);
  StripScratch::LayOut(indexer, inputs, arena);
  return arena.bytes();
}

}  // namespace

absl::StatusOr<StripDevice> SetUpStripDevice() {
  cudaFuncAttributes attributes{};
  BEV_RETURN_IF_CUDA_ERROR(cudaFuncGetAttributes(&attributes, Variants<kWideSlab>().fp16.kernel),
                           "describing a kernel");
  StripDevice device;
  device.compiled_for = attributes.ptxVersion;
  int ordinal = 0;
  BEV_RETURN_IF_CUDA_ERROR(cudaGetDevice(&ordinal), "finding the device");
  BEV_RETURN_IF_CUDA_ERROR(
      cudaDeviceGetAttribute(&device.multiprocessors, cudaDevAttrMultiProcessorCount, ordinal),
      "describing the GPU");
  if (device.has_mma()) {
    BEV_RETURN_IF_ERROR(Variants<kNarrowestSlab>().AllowSharedMemory());
    BEV_RETURN_IF_ERROR(Variants<kNarrowSlab>().AllowSharedMemory());
    BEV_RETURN_IF_ERROR(Variants<kWideSlab>().AllowSharedMemory());
  }
  return device;
}

bool DeviceRunsStrips() {
  const absl::StatusOr<StripDevice> device = CurrentStripDevice();
  return device.ok() && device->has_mma();
}

bool StripsTakeShape(const Projection& projection, int channels) {
  return TakesChannels(projection.grid, channels) && FitsStrips(projection);
}

bool CanPoolStrips(const Projection& projection, int channels) {
  return StripsTakeShape(projection, channels) && DeviceRunsStrips();
}

int64_t ScratchBytes(const StripPlan& plan, const EncodedView& inputs) {
  return ScratchBytesFor(plan.storage().indexer, inputs);
}

int64_t ScratchBytes(const Projection& projection, const EncodedView& inputs) {
  return ScratchBytesFor({projection.shape, projection.grid}, inputs);
}

absl::Status PoolAsync(const StripPlan& plan, const EncodedView& inputs, GridView grid,
                       void* scratch, cudaStream_t stream, StripFlags flags) {
  const StripPlan::Storage& storage = plan.storage();
  if (!TakesChannels(storage.grid, inputs.channels)) {
    return Invalid("features: ", inputs.channels, " channels; strips take a multiple of 8, up to ",
                   kMaxChannels, ", that leaves the grid under 2^31 values");
  }
  if (inputs.depth.data == nullptr || inputs.features.data == nullptr)
    return Invalid("strips need both depth and features");
  if (!IsAligned(grid.data) || !IsAligned(scratch))
    return Invalid("grid and scratch must be device memory aligned to 16 bytes");
  BEV_ASSIGN_OR_RETURN(const StripDevice device, CurrentStripDevice());
  if (!device.has_mma()) {
    return absl::FailedPreconditionError(
        "strips need a GPU, and a build, for compute capability 8.0 or later; use a gather Plan");
  }
  Arena arena(scratch);
  const StripScratch arrays = StripScratch::LayOut(storage.indexer, inputs, arena);
  BEV_RETURN_IF_ERROR(ReorderAsync(storage, inputs, arrays, flags, stream));
  return LaunchPoolAsync({storage.indexer, storage.labels, storage.crossings, storage.tiles,
                          storage.pieces, storage.task_count, arrays, inputs.channels, grid,
                          flags.pool, inputs.depth_threshold != kNoThreshold},
                         inputs.features.dtype, device, stream);
}

}  // namespace bevserve::gpu

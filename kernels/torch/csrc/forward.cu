// The forward pass's kernels: the rays, and the server's gather pool.
#include <cuda_bf16.h>

#include <cstdio>
#include <type_traits>

#include "kernels/detail/gather/launch_pool.cuh"
#include "kernels/torch/csrc/cuda_kernels.h"

namespace bevserve::training {
namespace {

// blockIdx.y is the camera. A thread takes one of its pixels, and in the first camera a depth too.
__global__ void Trace(const __grid_constant__ TraceJob job) {
  // Raw storage, since a __shared__ variable may not have a constructor.
  __shared__ std::aligned_storage_t<sizeof(CameraProjection), alignof(CameraProjection)> memory;
  auto& camera = reinterpret_cast<CameraProjection&>(memory);
  const auto index = static_cast<int>(blockIdx.y);
  const auto i = static_cast<int>(gpu::GlobalThread());
  if (threadIdx.x == 0) {
    if (const std::optional<CameraProjection> made = job.ProjectionOf(index)) {
      camera = *made;
    } else {
      printf(
          "bevserve_torch: sample %d, camera %d: image_to_input x intrinsics is singular, or its "
          "calibration is not finite\n",
          index / job.cameras_per_sample, index % job.cameras_per_sample);
      __trap();
    }
  }
  __syncthreads();
  if (i < job.shape.pixels())
    job.rays[index * job.shape.pixels() + i] = TraceRay(&camera, job.shape, job.input, i);
  if (index == 0 && i < job.shape.depths)
    job.depths[i] = DepthOfBin(job.depth_range, job.depth_spacing, i, job.shape.depths);
}

}  // namespace

cudaError_t TraceAsync(const TraceJob& job, cudaStream_t stream) {
  const dim3 blocks(gpu::BlocksFor(std::max(job.shape.pixels(), job.shape.depths)),
                    job.shape.cameras);
  Trace<<<blocks, gpu::kBlockSize, 0, stream>>>(job);
  return cudaGetLastError();
}

cudaError_t PoolAsync(const PoolJob& job, const gpu::GatherPlan& plan, GridView grid,
                      cudaStream_t stream) {
  const gpu::GatherArguments arguments{plan, job.depth, job.features, grid, nullptr};
  if (job.features.dtype == DType::kFloat32)
    return gpu::LaunchWideGatherPool<__half, float>(arguments, stream);
  return job.halves_are_bf16
             ? gpu::LaunchWideGatherPool<__nv_bfloat16, __nv_bfloat16>(arguments, stream)
             : gpu::LaunchWideGatherPool<__half, __half>(arguments, stream);
}

}  // namespace bevserve::training

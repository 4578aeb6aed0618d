#include "kernels/cuda/error.h"
#include "kernels/detail/cuda/launch.cuh"
#include "kernels/detail/depth_image/cuda.h"

namespace bevserve::gpu {
namespace {

// A point's index above the bits of its depth, so that a pixel's greatest key is its last point's.
// It is 0 for an empty pixel, which reads as a depth of 0.
using PointKey = unsigned long long;  // atomicMax() has no overload for uint64_t

__global__ void ProjectPoints(const __grid_constant__ DepthCamera camera, ImageSize size,
                              PointCloud cloud, PointKey* keys) {
  const int64_t index = GlobalThread();
  if (index >= cloud.count) return;
  if (const SeenPoint seen = See(camera, size, cloud, static_cast<int>(index)); seen.pixel >= 0)
    atomicMax(keys + seen.pixel, static_cast<PointKey>(index) << 32 | __float_as_uint(seen.depth));
}

__global__ void WriteDepths(const PointKey* keys, int64_t pixels, DType dtype, void* images) {
  if (const int64_t i = GlobalThread(); i < pixels)
    StoreFloat(__uint_as_float(static_cast<uint32_t>(keys[i])), images, dtype, i);
}

}  // namespace

int64_t DepthScratchBytes(const DepthImageJob& job) {
  return job.pixels() * int64_t{sizeof(PointKey)};
}

absl::Status DrawDepthAsync(const DepthImageJob& job, PointCloud cloud, void* images, void* scratch,
                            cudaStream_t stream) {
  auto* keys = static_cast<PointKey*>(scratch);
  BEV_RETURN_IF_CUDA_ERROR(cudaMemsetAsync(keys, 0, DepthScratchBytes(job), stream),
                           "clearing the depth images");
  for (size_t i = 0; cloud.count > 0 && i < job.cameras.size(); ++i) {
    ProjectPoints<<<BlocksFor(cloud.count), kBlockSize, 0, stream>>>(
        job.cameras[i], job.size, cloud, keys + i * job.size.pixels());
    BEV_RETURN_IF_ERROR(CheckLaunch("ProjectPoints"));
  }
  WriteDepths<<<BlocksFor(job.pixels()), kBlockSize, 0, stream>>>(keys, job.pixels(), job.dtype,
                                                                  images);
  return CheckLaunch("WriteDepths");
}

}  // namespace bevserve::gpu

// The operators on a GPU. They use PyTorch's current stream and its allocator, and never wait.
#include <ATen/ops/empty.h>
#include <c10/cuda/CUDAException.h>
#include <c10/cuda/CUDAGuard.h>
#include <c10/cuda/CUDAStream.h>

#include "kernels/detail/gather/build.h"
#include "kernels/torch/csrc/cuda_kernels.h"
#include "kernels/torch/csrc/register.h"

namespace bevserve::training {
namespace {

struct CudaKernels {
  static void Trace(const TraceArguments& arguments) {
    const c10::cuda::CUDAGuard device(arguments.rays.device());
    C10_CUDA_CHECK(TraceAsync(arguments.job, c10::cuda::getCurrentCUDAStream()));
  }

  static at::Tensor Pool(const PoolArguments& arguments, at::ScalarType dtype,
                         at::MemoryFormat format) {
    const c10::cuda::CUDAGuard device(arguments.features.device());
    cudaStream_t stream = c10::cuda::getCurrentCUDAStream();
    const PoolJob& job = arguments.job;
    const at::TensorOptions options = arguments.features.options();

    // The calibration is on the GPU, so the plan has room for every point.
    gpu::GatherPlan plan(job.shape, job.samples, job.grid, job.shape.depths);
    const at::Tensor memory = at::empty({plan.LayOut(nullptr)}, options.dtype(at::kByte));
    plan.LayOut(memory.data_ptr());
    {
      // The allocator may reuse this at once, since it does so only for later work on this stream.
      const at::Tensor scratch = at::empty({gpu::BuildScratchBytes(plan)}, memory.options());
      C10_CUDA_CHECK(
          gpu::BuildPlanAsync(plan, job.rays, job.depths, scratch.data_ptr(), nullptr, stream));
    }
    at::Tensor grid = at::empty(arguments.GridSizes(), options.dtype(dtype), format);
    const Layout layout =
        format == at::MemoryFormat::ChannelsLast ? Layout::kChannelsLast : Layout::kChannelsFirst;
    C10_CUDA_CHECK(PoolAsync(job, plan, {grid.data_ptr(), DTypeOf(grid), layout}, stream));
    return grid;
  }

  static TensorPair Backward(const PoolArguments& arguments, const at::Tensor& grid_gradient) {
    const c10::cuda::CUDAGuard device(arguments.features.device());
    const at::TensorOptions options = arguments.features.options();
    const at::Tensor for_depth = at::empty(arguments.depth.sizes(), options.dtype(at::kFloat));
    const at::Tensor for_features = at::empty(arguments.features.sizes(), options);
    const Gradients gradients{grid_gradient.const_data_ptr(), DTypeOf(grid_gradient),
                              for_depth.data_ptr<float>(), for_features.data_ptr()};
    C10_CUDA_CHECK(BackwardAsync(arguments.job, gradients, c10::cuda::getCurrentCUDAStream()));
    return {for_depth, for_features};
  }
};

TORCH_LIBRARY_IMPL(bevserve, CUDA, library) { RegisterOperators<CudaKernels>(library); }

}  // namespace
}  // namespace bevserve::training

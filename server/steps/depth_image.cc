#include "server/steps/depth_image.h"

#include "kernels/detail/depth_image/cpu.h"
#include "kernels/detail/depth_image/cuda.h"
#include "server/core/dense.h"
#include "server/model/network_settings.h"
#include "server/steps/flags.h"

namespace bevserve {
namespace {

constexpr int64_t kMostPointColumns = 64;

absl::StatusOr<ExtraTensor> ReadPoints(const InputTensor& tensor) {
  const std::vector<int64_t>& shape = tensor.shape;
  if (shape.size() != 2 || shape[0] < 0 || shape[0] > kMaxFrameBytes || shape[1] < 3 ||
      shape[1] > kMostPointColumns)
    return Invalid("shape: got ", ShapeText(tensor), "; give [P,K], with 3 to ", kMostPointColumns,
                   " columns that start with x, y and z");
  BEV_ASSIGN_OR_RETURN(const DType dtype, CheckArray(tensor, shape, "[P,K]"));
  if (dtype != DType::kFloat32) return Invalid("dtype: points must be FP32");
  return ExtraTensor{tensor.name, shape, tensor.payload()};
}

}  // namespace

InputOffer PointsOffer() {
  return {InputOffer::For::kEncoder, {std::string(kPointsName), kBevFloat32, {-1, -1}}, ReadPoints};
}

Buffer SetUpDepthImage(ProgramBuilder& program, const ExtrasLoader& extras, DType dtype) {
  const Frame& frame = program.frame();
  const ExtraTensor& sent = frame.extra(kPointsName);
  const Buffer points = extras.Find(frame, kPointsName);
  const auto count = static_cast<int>(sent.shape[0]);
  const auto width = static_cast<int>(sent.shape[1]);
  if (count > 0) {
    SetUpFiniteCheck(program, points, DType::kFloat32, sent.count(),
                     WarnOfNaNIfSet(program, "points with NaN or infinity were left out"));
  }

  const DepthImageJob job = DepthImageJob::For(frame.projection, dtype);
  const Buffer scratch =
      program.Reserve(program.backend().runs_cuda() ? gpu::DepthScratchBytes(job) : 0);
  const Buffer images = program.Reserve(job.pixels() * SizeOf(dtype));
  program.AddStep([=](const StepContext& step) {
    const PointCloud cloud{step.memory.At<float>(points), count, width};
    void* out = step.memory.At(images);
    return step.stream.LaunchAsync(
        // The CPU can take seconds over this, so it gives up once the frame is not wanted.
        [&](cpu::ThreadPool& threads) {
          return cpu::DrawDepth(job, cloud, out, threads, step.note_progress);
        },
        [&](cudaStream_t stream) {
          return gpu::DrawDepthAsync(job, cloud, out, step.memory.At(scratch), stream);
        });
  });
  return images;
}

}  // namespace bevserve

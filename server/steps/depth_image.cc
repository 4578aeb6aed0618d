#include "server/steps/depth_image.h"

#include "server/steps/finite_check.h"

namespace bevserve {

Buffer SetUpDepthImage(ProgramBuilder& program, Buffer points, DType dtype) {
  const ExtraTensor& sent = program.frame().extra(kPointsName);
  const auto count = static_cast<int>(sent.shape[0]);
  const auto width = static_cast<int>(sent.shape[1]);
  if (count > 0)
    SetUpFiniteCheck(program, points, DType::kFloat32, sent.count(), &FrameFlags::points);

  const DepthImageJob job = DepthImageJob::For(program.frame().projection, dtype);
  const Buffer scratch = program.Reserve(program.backend().DepthImageMemory(job));
  const Buffer images = program.Reserve(job.pixels() * SizeOf(dtype));
  program.AddStep([=](const StepContext& step) {
    return step.stream.DrawDepthAsync(job, {step.memory.At<float>(points), count, width},
                                      step.memory.At(images), step.memory.At(scratch),
                                      step.note_progress);
  });
  return images;
}

}  // namespace bevserve

#include "server/steps/pool.h"

#include "server/steps/dense_inputs.h"
#include "server/steps/finite_check.h"

namespace bevserve {

Encoded SetUpPoolInputs(ProgramBuilder& program, const Encoded& encoded, PlanUse use,
                        bool will_pool) {
  const Frame& frame = program.frame();
  // The kernel decides the form of what a frame keeps, so a missing camera must not change it.
  program.PlanFrame(
      program.backend().ChoosePoolKernel(program.WidestProjection(), encoded.form, use));
  program.AddStep([](const StepContext& step) {
    return step.plan_is_new ? step.stream.OrderAfter(step.events[Moment::kPlanned])
                            : absl::OkStatus();
  });
  if (will_pool && program.pool_kernel() == PoolKernel::kStrips) return encoded;

  const Encoded dense = SetUpDenseFeatures(program, SetUpDenseDepth(program, encoded));
  if (!dense.depth) return dense;  // the colour encoder's features are all finite
  // The grid alone would not show a bad value whose points fall outside it.
  const FrustumShape& shape = frame.projection.shape;
  SetUpFiniteCheck(program, dense.depth, dense.form.depth.dtype, shape.points(),
                   &FrameFlags::depth);
  SetUpFiniteCheck(program, dense.features, dense.form.features.dtype,
                   int64_t{shape.rays()} * frame.channels, &FrameFlags::features);
  return dense;
}

void SetUpPool(ProgramBuilder& program, const Encoded& inputs, const Grids& grids) {
  const Buffer scratch = program.Reserve(
      program.backend().PoolMemory(program.frame().projection, program.pool_kernel(), inputs.form));
  program.AddStep([=](const StepContext& step) {
    return step.stream.PoolAsync(step.plan, inputs.In(step.memory), grids.View(step.memory, 0),
                                 step.memory.At(scratch), step.events.flags());
  });
}

}  // namespace bevserve

#include "server/steps/pool/step.h"

#include "kernels/cpu/pool.h"
#include "kernels/cuda/pool.h"
#include "server/steps/flags.h"
#include "server/steps/pool/dense_inputs.h"
#include "server/steps/resources.h"

namespace bevserve {
namespace {

// The CPU widens fp16 inputs.
int64_t CpuPoolBytes(const FrustumShape& shape, const EncodedView& inputs) {
  const int64_t depth = inputs.depth.dtype == DType::kFloat16 ? shape.points() : 0;
  const int64_t features =
      inputs.features.dtype == DType::kFloat16 ? int64_t{shape.rays()} * inputs.channels : 0;
  return SizeOf(DType::kFloat32) * (depth + features);
}

PoolInputs WithFlags(ProgramBuilder& program, const Encoded& encoded) {
  PoolInputs inputs{encoded};
  if (std::holds_alternative<ImageInputs>(program.frame().inputs)) {
    inputs.bad_depth = FailIfSet(program, [] { return NetworkGaveNaN("encoder"); });
    inputs.bad_features = inputs.bad_depth;
  } else {
    inputs.bad_depth = FailIfSet(program, [] { return ClientSentNaN(kDepthName); });
    inputs.bad_features = FailIfSet(program, [] { return ClientSentNaN(kFeaturesName); });
  }
  inputs.bad_grid = FailIfGridIsBad(program);
  return inputs;
}

}  // namespace

Projection WidestProjection(const Frame& frame) {
  Projection widest = frame.projection;
  widest.shape.cameras = frame.most_cameras();
  widest.cameras.resize(widest.shape.cameras, frame.projection.cameras.front());
  return widest;
}

PoolKernel ChoosePoolKernel(const ProgramBuilder& program, const EncodedView& inputs, PlanUse use) {
  if (!program.resources().runs_strips) return PoolKernel::kGather;
  const Projection projection = WidestProjection(program.frame());
  const bool quicker = use == PlanUse::kOnce ? gpu::StripsTakeShape(projection, inputs.channels)
                                             : gpu::StripsPoolFaster(projection, inputs);
  return quicker ? PoolKernel::kStrips : PoolKernel::kGather;
}

Buffer PoolInputs::ReserveScratch(ProgramBuilder& program, const Projection& projection,
                                  PoolKernel kernel) const {
  if (kernel == PoolKernel::kStrips)
    return program.Reserve(gpu::ScratchBytes(projection, encoded.form));
  if (!program.backend().runs_cuda())
    program.ChargeDevice(CpuPoolBytes(projection.shape, encoded.form));
  return {};
}

absl::Status PoolInputs::PoolAsync(const StepContext& step, const PoolPlan& plan,
                                   const FrameMemory& memory, GridView grid, Buffer scratch) const {
  const EncodedView inputs = encoded.In(memory);
  auto* flags = step.memory.At<PoolFlags>(bad_grid);
  return step.stream.LaunchAsync(
      [&](cpu::ThreadPool& threads) {
        const PoolFlags found = cpu::Pool(std::get<cpu::Plan>(plan.index), inputs.dense_depth(),
                                          inputs.dense_features(), grid, threads);
        flags->non_finite |= found.non_finite;
        flags->overflow |= found.overflow;
      },
      [&](cudaStream_t stream) {
        if (const auto* strips = std::get_if<gpu::StripPlan>(&plan.index)) {
          return gpu::PoolAsync(
              *strips, inputs, grid, step.memory.At(scratch), stream,
              {flags, step.memory.At<int32_t>(bad_depth), step.memory.At<int32_t>(bad_features)});
        }
        return gpu::PoolAsync(std::get<gpu::Plan>(plan.index), inputs.dense_depth(),
                              inputs.dense_features(), grid, stream, flags);
      });
}

PoolInputs SetUpPoolInputs(ProgramBuilder& program, FramePlan& plan, const Encoded& encoded,
                           PlanUse use, bool will_pool) {
  plan.SetUpFor(program, ChoosePoolKernel(program, encoded.form, use));
  if (will_pool && plan.kernel() == PoolKernel::kStrips) return WithFlags(program, encoded);

  const Encoded dense = SetUpDenseFeatures(program, SetUpDenseDepth(program, encoded));
  const PoolInputs inputs = WithFlags(program, dense);
  if (!dense.depth) return inputs;  // the colour encoder's features are all finite
  // The grid alone would not show a bad value whose points fall outside it.
  const Frame& frame = program.frame();
  const FrustumShape& shape = frame.projection.shape;
  SetUpFiniteCheck(program, dense.depth, dense.form.depth.dtype, shape.points(), inputs.bad_depth);
  SetUpFiniteCheck(program, dense.features, dense.form.features.dtype,
                   int64_t{shape.rays()} * frame.channels, inputs.bad_features);
  return inputs;
}

void SetUpPool(ProgramBuilder& program, const FramePlan& plan, const PoolInputs& inputs,
               const Grids& grids) {
  const Buffer scratch = inputs.ReserveScratch(program, program.frame().projection, plan.kernel());
  program.AddStep([=, &plan](const StepContext& step) {
    return inputs.PoolAsync(step, plan.plan(), step.memory, grids.View(step.memory, 0), scratch);
  });
}

}  // namespace bevserve

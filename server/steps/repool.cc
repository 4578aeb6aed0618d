#include "server/steps/repool.h"

#include "absl/strings/str_cat.h"
#include "server/steps/dense_inputs.h"

namespace bevserve {

Encoded SetUpKeepEncoded(ProgramBuilder& program, const Encoded& inputs) {
  program.AwaitTurn();
  const FrustumShape& frustum = program.frame().projection.shape;
  const int64_t rays = int64_t{program.frame().most_cameras()} * frustum.pixels();
  const auto keep = [&](Buffer& buffer, StridedView& form, int planes, Layout layout,
                        std::string_view what) {
    const Buffer room =
        program.ReserveKept(SizeOf(form.dtype) * rays * planes, absl::StrCat(planes, what));
    SetUpExtract(program, buffer, form, {frustum.cameras, planes, frustum.pixels()}, layout, room);
  };
  Encoded kept = inputs;
  if (kept.depth) {
    keep(kept.depth, kept.form.depth, frustum.depths, Layout::kChannelsFirst,
         kept.form.depth_is_logits ? " logits" : " weights");
  }
  keep(kept.features, kept.form.features, kept.form.channels, Layout::kChannelsLast, " channels");
  return kept;
}

void SetUpEarlierPools(ProgramBuilder& program, const Encoded& kept, const Grids& grids) {
  const Projection projection = program.WidestProjection();
  const PoolKernel kernel =
      program.backend().ChoosePoolKernel(projection, kept.form, PlanUse::kOnce);
  program.PlanEarlierFrames(kernel, grids.count - 1);
  const Buffer scratch =
      program.Reserve(program.backend().PoolMemory(projection, kernel, kept.form));
  program.AddStep([=](const StepContext& step) {
    BEV_RETURN_IF_ERROR(step.stream.OrderAfter(step.events[Moment::kEarlierFramesPlanned]));
    for (int i = 1; i < grids.count; ++i) {
      const EarlierFrame& earlier = step.earlier[i - 1];
      BEV_RETURN_IF_ERROR(
          earlier.is_missing ? step.stream.ZeroAsync(step.memory.At(grids[i]), grids.bytes_each())
                             : step.stream.PoolAsync(*earlier.plan, kept.In(earlier.memory),
                                                     grids.View(step.memory, i),
                                                     step.memory.At(scratch), step.events.flags()));
    }
    return absl::OkStatus();
  });
}

}  // namespace bevserve

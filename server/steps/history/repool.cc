#include "server/steps/history/repool.h"

#include "absl/strings/str_cat.h"
#include "server/steps/history/frame_history.h"
#include "server/steps/pool/dense_inputs.h"

namespace bevserve {

PoolInputs SetUpKeepEncoded(ProgramBuilder& program, const PoolInputs& inputs) {
  FrameHistory& history = FrameHistory::Await(program);
  const FrustumShape& frustum = program.frame().projection.shape;
  const int64_t rays = int64_t{program.frame().most_cameras()} * frustum.pixels();
  const auto keep = [&](Buffer& buffer, StridedView& form, int planes, Layout layout,
                        std::string_view what) {
    const Buffer room = history.ReserveKept(program, SizeOf(form.dtype) * rays * planes,
                                            absl::StrCat(planes, what));
    SetUpExtract(program, buffer, form, {frustum.cameras, planes, frustum.pixels()}, layout, room);
  };
  PoolInputs copied = inputs;
  Encoded& kept = copied.encoded;
  if (kept.depth) {
    keep(kept.depth, kept.form.depth, frustum.depths, Layout::kChannelsFirst,
         kept.form.depth_is_logits ? " logits" : " weights");
  }
  keep(kept.features, kept.form.features, kept.form.channels, Layout::kChannelsLast, " channels");
  return copied;
}

void SetUpEarlierPools(ProgramBuilder& program, const PoolInputs& kept, const Grids& grids) {
  FrameHistory& history = FrameHistory::Await(program);
  const Projection projection = WidestProjection(program.frame());
  const PoolKernel kernel = ChoosePoolKernel(program, kept.encoded.form, PlanUse::kOnce);
  history.PlanEarlierFrames(kernel);
  program.ChargeDevice((grids.count - 1) * PlanBytes(program.backend(), projection, kernel));
  const Buffer scratch = kept.ReserveScratch(program, projection, kernel);
  program.AddStep([=, &history](const StepContext& step) {
    BEV_RETURN_IF_ERROR(step.stream.OrderAfter(step.events[history.planned()]));
    for (int i = 1; i < grids.count; ++i) {
      const EarlierFrame& earlier = history.earlier()[i - 1];
      BEV_RETURN_IF_ERROR(earlier.is_missing
                              ? step.stream.ZeroAsync(step.memory.At(grids[i]), grids.bytes_each())
                              : kept.PoolAsync(step, *earlier.plan, earlier.memory,
                                               grids.View(step.memory, i), scratch));
    }
    return absl::OkStatus();
  });
}

}  // namespace bevserve

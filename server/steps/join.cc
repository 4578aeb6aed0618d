#include "server/steps/join.h"

#include "kernels/detail/join/cpu.h"
#include "kernels/detail/join/cuda.h"
#include "server/steps/flags.h"
#include "server/steps/history/frame_history.h"

namespace bevserve {
namespace {

// `age` is 0 for the current frame.
JoinSource SourceFor(const GridsToJoin& parts, int age, const FrameHistory* history,
                     const StepContext& step) {
  if (parts.history == nullptr || age == 0) return {step.memory.At(parts.grids[age])};
  const EarlierFrame& earlier = history->earlier()[age - 1];
  if (earlier.is_missing)
    return {parts.history->missing_is_current ? step.memory.At(parts.grids[0]) : nullptr};
  if (parts.history->align == Alignment::kPool) return {step.memory.At(parts.grids[age])};
  return {earlier.memory.At(parts.kept), /*is_warped=*/true,
          CellToSource(step.frame.projection.grid, earlier.grid_now_to_then)};
}

}  // namespace

absl::Status JoinAsync(const StepContext& step, const JoinJob& job, Buffer bad_grid) {
  auto* flags = step.memory.At<PoolFlags>(bad_grid);
  return step.stream.LaunchAsync(
      [&](cpu::ThreadPool& threads) { cpu::JoinGrids(job, *flags, threads); },
      [&](cudaStream_t stream) { return gpu::JoinGridsAsync(job, flags, stream); });
}

Buffer SetUpKeepGrid(ProgramBuilder& program, const Grids& grids) {
  const Buffer kept = FrameHistory::Await(program).ReserveKept(program, grids.bytes_each(), "grid");
  program.AddStep([=](const StepContext& step) {
    return step.stream.CopyAsync(step.memory.At(kept), step.memory.At(grids[0]),
                                 grids.bytes_each());
  });
  return kept;
}

Buffer SetUpJoin(ProgramBuilder& program, const GridsToJoin& parts, GridForm form,
                 const Output* output) {
  const Grids& grids = parts.grids;
  const int count = parts.count();
  if (count == 1 && grids.form == form && output == nullptr) return grids.buffer;
  const Buffer joined =
      program.ReserveOutput(output, count * grids.shape.values() * SizeOf(form.dtype));
  const Buffer bad_grid = FailIfGridIsBad(program);
  const FrameHistory* history = program.data().Find<FrameHistory>();
  // The frame keeps its model, and so `parts.history`, alive.
  program.AddStep([=](const StepContext& step) {
    const GridShape& shape = parts.grids.shape;
    JoinJob job{.shape = shape,
                .count = count,
                .source_dtype = parts.grids.form.dtype,
                .source_strides = StridesOf(shape, parts.grids.form.order),
                .joined = step.memory.At(joined),
                .joined_dtype = form.dtype,
                .joined_strides = StridesOf(shape, form.order, count)};
    const bool newest_first = parts.history == nullptr || parts.history->newest_first;
    for (int age = 0; age < count; ++age)
      job.sources[newest_first ? age : count - 1 - age] = SourceFor(parts, age, history, step);
    return JoinAsync(step, job, bad_grid);
  });
  return joined;
}

}  // namespace bevserve

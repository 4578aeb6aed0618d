#include "server/steps/reply.h"

namespace bevserve {

void SetUpReply(ProgramBuilder& program) {
  for (const PendingOutput& pending : program.pending_outputs()) {
    const Buffer from = pending.buffer;
    const Buffer to{Buffer::Space::kReply, pending.output->offset};
    if (const std::optional<PackingJob>& job = pending.output->packing) {
      const Buffer scratch = program.Reserve(program.backend().PackMemory(*job));
      program.AddStep([=, job = *job](const StepContext& step) {
        return step.stream.PackAsync(job, step.memory.At(from), step.memory.At(scratch),
                                     step.memory.At(to));
      });
    } else if (IsByCamera(pending.output->kind) && !program.frame().request_order.empty()) {
      const int64_t bytes = pending.output->spec.WithRows(1).bytes();
      program.AddStep([=](const StepContext& step) {
        for (int64_t i = 0; const int row : step.frame.request_order) {
          BEV_RETURN_IF_ERROR(step.stream.DownloadAsync(step.memory.At(to + i++ * bytes),
                                                        step.memory.At(from + row * bytes), bytes));
        }
        return absl::OkStatus();
      });
    } else {
      program.AddStep([=, bytes = pending.output->bytes()](const StepContext& step) {
        return step.stream.DownloadAsync(step.memory.At(to), step.memory.At(from), bytes);
      });
    }
  }
}

}  // namespace bevserve

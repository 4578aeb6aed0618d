#include "server/steps/reply.h"

#include "kernels/detail/packing/cpu.h"
#include "kernels/detail/packing/cuda.h"

namespace bevserve {
namespace {

void SetUpPacking(ProgramBuilder& program, const PackingJob& job, Buffer grid, Buffer in_reply) {
  const Buffer scratch = program.Reserve(
      program.backend().runs_cuda() ? KernelMemory{.scratch = gpu::PackScratchBytes(job)}
                                    : KernelMemory{.internal = cpu::PackScratchBytes(job)});
  program.AddStep([=](const StepContext& step) {
    const void* dense = step.memory.At(grid);
    std::byte* out = step.memory.At(in_reply);
    return step.stream.LaunchAsync(
        [&](cpu::ThreadPool& threads) { cpu::Pack(job, dense, out, threads); },
        [&](cudaStream_t stream) {
          return gpu::PackAsync(job, dense, step.memory.At(scratch), out, stream);
        });
  });
  program.AddReport([=](const FrameContext& done, FrameResult& result) {
    result.output(kGridName).packed = ReadPacked(job, done.memory.At(in_reply));
    return absl::OkStatus();
  });
}

}  // namespace

void SetUpReply(ProgramBuilder& program) {
  for (const PendingOutput& pending : program.pending_outputs()) {
    const Buffer from = pending.buffer;
    const Buffer to{Buffer::Space::kReply, pending.output->offset};
    if (const std::optional<PackingJob>& job = pending.output->packing) {
      SetUpPacking(program, *job, from, to);
    } else if (pending.output->origin == Origin::kEncoder &&
               !program.frame().request_order.empty()) {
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

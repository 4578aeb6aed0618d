#include "server/steps/flags.h"

#include "kernels/detail/planar/cpu.h"
#include "kernels/detail/planar/cuda.h"

namespace bevserve {

Buffer FailIfSet(ProgramBuilder& program, absl::Status (*failure)()) {
  const Buffer flag = program.ReserveFlags<int32_t>();
  program.AddDeviceCheck([=](const FrameContext& done) {
    return *done.memory.At<int32_t>(flag) != 0 ? failure() : absl::OkStatus();
  });
  return flag;
}

Buffer WarnOfNaNIfSet(ProgramBuilder& program, const char* message) {
  const Buffer flag = program.ReserveFlags<int32_t>();
  program.AddReport([=](const FrameContext& done, FrameResult& result) {
    if (*done.memory.At<int32_t>(flag) != 0)
      result.warnings.push_back({WarningKind::kNonFinite, message});
    return absl::OkStatus();
  });
  return flag;
}

Buffer FailIfGridIsBad(ProgramBuilder& program) {
  const Buffer flags = program.ReserveFlags<PoolFlags>();
  program.AddDeviceCheck([=](const FrameContext& done) {
    const PoolFlags& found = *done.memory.At<PoolFlags>(flags);
    if (found.overflow != 0)
      return Invalid("a sum in the grid passed 65504, the most that fp16 holds; use an fp32 grid");
    if (found.non_finite == 0) return absl::OkStatus();
    return Invalid(
        "there is NaN or infinity in the grid: a sum overflowed, or the grid network gave one");
  });
  return flags;
}

absl::Status ClientSentNaN(std::string_view input) {
  return Invalid("inputs: there is NaN or infinity in ", input);
}

absl::Status NetworkGaveNaN(std::string_view role) {
  return absl::InternalError(absl::StrCat(
      "the ", role,
      " returned NaN or infinity for this frame; if it is in fp16, keep the layers that "
      "overflow in fp32"));
}

void SetUpFiniteCheck(ProgramBuilder& program, Buffer buffer, DType dtype, int64_t count,
                      Buffer flag) {
  program.AddStep([=](const StepContext& step) {
    const void* values = step.memory.At(buffer);
    auto* found = step.memory.At<int32_t>(flag);
    return step.stream.LaunchAsync(
        [&](cpu::ThreadPool& /*threads*/) {
          if (!cpu::AllFinite(values, dtype, count)) *found = 1;
        },
        [&](cudaStream_t stream) {
          return gpu::FlagNonFiniteAsync(values, dtype, count, found, stream);
        });
  });
}

void SetUpFiniteCheck(ProgramBuilder& program, Buffer buffer, const TensorSpec& spec, Buffer flag) {
  if (const std::optional<DType> dtype = spec.dtype())
    SetUpFiniteCheck(program, buffer, *dtype, spec.bytes() / SizeOf(*dtype), flag);
}

}  // namespace bevserve

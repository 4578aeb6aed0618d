#include "server/steps/history/stereo.h"

#include "server/steps/history/earlier_inputs.h"

namespace bevserve {
namespace {

using EarlierCamera = std::optional<EarlierFrame::Camera>;

EarlierCamera FindEarlierCamera(const EarlierFrame& earlier, int camera) {
  return earlier.is_missing ? std::nullopt : earlier.cameras[camera];
}

}  // namespace

Buffer SetUpEarlierOutput(ProgramBuilder& program, std::string_view name, int64_t row_bytes,
                          Buffer& kept) {
  const int cameras = program.frame().projection.shape.cameras;
  const Buffer input = program.Reserve(cameras * row_bytes);
  FrameHistory& history = FrameHistory::Await(program);
  if (!kept) kept = history.ReserveKept(program, row_bytes * program.frame().most_cameras(), name);
  program.AddStep([=, &history](const StepContext& step) {
    const EarlierFrame& earlier = history.earlier().front();
    for (int i = 0; i < cameras; ++i) {
      std::byte* const row = step.memory.At(input + i * row_bytes);
      const EarlierCamera then = FindEarlierCamera(earlier, i);
      BEV_RETURN_IF_ERROR(then
                              ? step.stream.CopyAsync(
                                    row, earlier.memory.At(kept + then->row * row_bytes), row_bytes)
                              : step.stream.ZeroAsync(row, row_bytes));
    }
    return absl::OkStatus();
  });
  return input;
}

Buffer SetUpCameraMotion(ProgramBuilder& program, DType dtype) {
  const auto row = [](const EarlierFrame& earlier, int camera) {
    const EarlierCamera then = FindEarlierCamera(earlier, camera);
    return MatrixOf(then ? then->now_to_then : Affine3());
  };
  return SetUpEarlierNumbers(program, dtype, program.frame().projection.shape.cameras,
                             kMatrixNumbers, row);
}

Buffer SetUpHasEarlier(ProgramBuilder& program, DType dtype) {
  const auto row = [](const EarlierFrame& earlier, int camera) {
    return std::vector{FindEarlierCamera(earlier, camera) ? 1.F : 0.F};
  };
  return SetUpEarlierNumbers(program, dtype, program.frame().projection.shape.cameras, 1, row);
}

}  // namespace bevserve

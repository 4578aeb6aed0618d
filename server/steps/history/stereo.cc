#include "server/steps/history/stereo.h"

#include "kernels/detail/cpu/convert.h"
#include "server/steps/history/frame_history.h"

namespace bevserve {
namespace {

using EarlierCamera = std::optional<EarlierFrame::Camera>;

EarlierCamera FindEarlierCamera(const FrameHistory& history, int camera) {
  const EarlierFrame& earlier = history.earlier().front();
  return earlier.is_missing ? std::nullopt : earlier.cameras[camera];
}

// `row` takes an EarlierCamera, and gives an array of floats.
template <typename Row>
Buffer SetUpRows(ProgramBuilder& program, DType dtype, Row row) {
  constexpr int64_t kWidth = std::tuple_size_v<decltype(row(EarlierCamera()))>;
  const int cameras = program.frame().projection.shape.cameras;
  const int64_t row_bytes = kWidth * SizeOf(dtype);
  const Buffer input = program.Reserve(cameras * row_bytes);
  const FrameHistory& history = FrameHistory::Await(program);
  program.AddStep([=, &history](const StepContext& step) {
    std::vector<std::byte> bytes(cameras * row_bytes);
    for (int i = 0; i < cameras; ++i)
      cpu::FromFloat(row(FindEarlierCamera(history, i)).data(), kWidth, dtype,
                     &bytes[i * row_bytes]);
    return step.stream.WriteAsync(step.memory.At(input), bytes);
  });
  return input;
}

}  // namespace

Buffer SetUpEarlierOutput(ProgramBuilder& program, std::string_view name, int64_t row_bytes,
                          Buffer& kept) {
  const int cameras = program.frame().projection.shape.cameras;
  const Buffer input = program.Reserve(cameras * row_bytes);
  FrameHistory& history = FrameHistory::Await(program);
  if (!kept) kept = history.ReserveKept(program, row_bytes * program.frame().most_cameras(), name);
  program.AddStep([=, &history](const StepContext& step) {
    const FrameMemory& earlier = history.earlier().front().memory;
    for (int i = 0; i < cameras; ++i) {
      std::byte* const row = step.memory.At(input + i * row_bytes);
      const EarlierCamera then = FindEarlierCamera(history, i);
      BEV_RETURN_IF_ERROR(
          then ? step.stream.CopyAsync(row, earlier.At(kept + then->row * row_bytes), row_bytes)
               : step.stream.ZeroAsync(row, row_bytes));
    }
    return absl::OkStatus();
  });
  return input;
}

Buffer SetUpCameraMotion(ProgramBuilder& program, DType dtype) {
  return SetUpRows(program, dtype, [](const EarlierCamera& then) {
    const Affine3 motion = then ? then->now_to_then : Affine3();
    std::array<float, 16> matrix{};
    for (size_t i = 0; i < 12; ++i) matrix[i] = static_cast<float>(motion.m[i / 4][i % 4]);
    matrix.back() = 1;
    return matrix;
  });
}

Buffer SetUpHasEarlier(ProgramBuilder& program, DType dtype) {
  return SetUpRows(program, dtype,
                   [](const EarlierCamera& then) { return std::array{then ? 1.F : 0.F}; });
}

}  // namespace bevserve

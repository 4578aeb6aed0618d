#include "server/steps/colour_encoder.h"

#include "kernels/detail/image/cpu.h"
#include "kernels/detail/image/cuda.h"

namespace bevserve {

Encoded SetUpColourEncoder(ProgramBuilder& program, Buffer rgb, int stride) {
  const FrustumShape shape = program.frame().projection.shape;
  const Buffer features = program.Reserve(SizeOf(DType::kFloat32) * shape.rays() * kColourChannels);
  program.AddStep([=](const StepContext& step) {
    const ImageSize size = step.frame.projection.input;
    const auto* pixels = step.memory.At<uint8_t>(rgb);
    auto* out = step.memory.At<float>(features);
    return step.stream.LaunchAsync(
        [&](cpu::ThreadPool& threads) {
          cpu::EncodeColour(pixels, shape.cameras, size, stride, out, threads);
        },
        [&](cudaStream_t stream) {
          return gpu::EncodeColourAsync(pixels, shape.cameras, size, stride, out, stream);
        });
  });
  program.AddReport([](const FrameContext& /*done*/, FrameResult& result) {
    result.is_colour = true;
    return absl::OkStatus();
  });
  return {{}, features, EncodedView::Dense(shape, {}, {nullptr, DType::kFloat32, kColourChannels})};
}

}  // namespace bevserve

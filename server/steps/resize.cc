#include "server/steps/resize.h"

#include "kernels/detail/image/cpu.h"
#include "kernels/detail/image/cuda.h"
#include "kernels/geometry/resample.h"

namespace bevserve {
namespace {

// For each image, the horizontal pass's pixels and weights, and then the result as floats.
int64_t CpuResizeBytes(std::span<const SourceImage> images, ImageSize input) {
  constexpr int64_t kFloat = sizeof(float);
  int64_t bytes = 0;
  for (const SourceImage& image : images) {
    const int64_t rows = Resampler::Vertical(image).Reach(input.height).count;
    const int64_t taps = Resampler::Horizontal(image).max_taps();
    bytes += input.width * (3 * rows + kFloat * taps) + 3 * kFloat * input.pixels();
  }
  return bytes;
}

Buffer ReserveScratch(ProgramBuilder& program) {
  const ImageSize input = program.frame().projection.input;
  std::vector<SourceImage> images;
  for (const ImageInput& image : std::get<ImageInputs>(program.frame().inputs).images)
    images.push_back(image.decoded);
  return program.Reserve(program.backend().runs_cuda()
                             ? KernelMemory{.scratch = gpu::ResizeScratchBytes(images, input)}
                             : KernelMemory{.internal = CpuResizeBytes(images, input)});
}

int64_t CountValues(const Projection& projection) {
  return 3 * projection.input.pixels() * projection.shape.cameras;
}

}  // namespace

Buffer SetUpResize(ProgramBuilder& program, const std::vector<SourceImage>& images) {
  const Buffer scratch = ReserveScratch(program);
  const Buffer rgb = program.Reserve(CountValues(program.frame().projection));
  program.AddStep([=, &images](const StepContext& step) {
    const ImageSize size = step.frame.projection.input;
    auto* out = step.memory.At<uint8_t>(rgb);
    return step.stream.LaunchAsync(
        [&](cpu::ThreadPool& threads) { cpu::Resize(images, size, out, threads); },
        [&](cudaStream_t stream) {
          return gpu::ResizeAsync(images, size, out, step.memory.At(scratch), stream);
        });
  });
  return rgb;
}

Buffer SetUpResizeAndNormalise(ProgramBuilder& program, const std::vector<SourceImage>& images,
                               const Normalisation& normalisation) {
  const Frame& frame = program.frame();
  const Buffer scratch = ReserveScratch(program);
  const Buffer input =
      program.ReserveOutput(frame.FindOutput(Origin::kEncoder, kInputName),
                            CountValues(frame.projection) * SizeOf(normalisation.dtype));
  program.AddStep([=, &images](const StepContext& step) {
    const ImageSize size = step.frame.projection.input;
    void* out = step.memory.At(input);
    return step.stream.LaunchAsync(
        [&](cpu::ThreadPool& threads) {
          cpu::ResizeAndNormalise(images, size, normalisation, out, threads);
        },
        [&](cudaStream_t stream) {
          return gpu::ResizeAndNormaliseAsync(images, size, normalisation, out,
                                              step.memory.At(scratch), stream);
        });
  });
  return input;
}

}  // namespace bevserve

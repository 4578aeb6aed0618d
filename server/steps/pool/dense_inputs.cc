#include "server/steps/pool/dense_inputs.h"

#include "kernels/detail/planar/cpu.h"
#include "kernels/detail/planar/cuda.h"

namespace bevserve {
namespace {

constexpr int64_t kLoadBytes = 16;  // the kernels' widest loads

// Updates `buffer` and `form`.
void MakeDense(ProgramBuilder& program, Buffer& buffer, StridedView& form, PlanarShape shape,
               Layout layout, const Output* output) {
  const Strides dense = StridesOf(shape, layout);
  const auto [camera, plane, pixel] = form.strides;
  if (output == nullptr && camera == dense.camera && plane == dense.plane && pixel == dense.pixel &&
      buffer.offset % kLoadBytes == 0)
    return;
  SetUpExtract(program, buffer, form, shape, layout,
               program.ReserveOutput(output, SizeOf(form.dtype) * shape.cameras * dense.camera));
}

}  // namespace

Encoded SetUpDenseDepth(ProgramBuilder& program, Encoded encoded, const Output* output) {
  if (!encoded.depth) return encoded;
  const FrustumShape& frustum = program.frame().projection.shape;
  const PlanarShape shape{frustum.cameras, frustum.depths, frustum.pixels()};
  const bool logits = encoded.form.depth_is_logits;
  MakeDense(program, encoded.depth, encoded.form.depth, shape, Layout::kChannelsFirst,
            logits ? nullptr : output);
  if (!logits) return encoded;
  const Buffer weights = program.ReserveOutput(output, frustum.points() * SizeOf(DType::kFloat32));
  program.AddStep(
      [=, source = encoded.depth, dtype = encoded.form.depth.dtype](const StepContext& step) {
        const void* in = step.memory.At(source);
        auto* out = step.memory.At<float>(weights);
        return step.stream.LaunchAsync(
            [&](cpu::ThreadPool& threads) { cpu::Softmax(in, dtype, shape, out, threads); },
            [&](cudaStream_t stream) { return gpu::SoftmaxAsync(in, dtype, shape, out, stream); });
      });
  encoded.depth = weights;
  encoded.form.depth.dtype = DType::kFloat32;
  encoded.form.depth_is_logits = false;
  return encoded;
}

Encoded SetUpDenseFeatures(ProgramBuilder& program, Encoded encoded, const Output* output) {
  const FrustumShape& frustum = program.frame().projection.shape;
  MakeDense(program, encoded.features, encoded.form.features,
            {frustum.cameras, encoded.form.channels, frustum.pixels()}, Layout::kChannelsLast,
            output);
  return encoded;
}

void SetUpExtract(ProgramBuilder& program, Buffer& buffer, StridedView& form, PlanarShape shape,
                  Layout layout, Buffer to) {
  program.AddStep([=, source = buffer, strided = form](const StepContext& step) {
    const StridedView in{step.memory.At(source), strided.dtype, strided.strides};
    void* out = step.memory.At(to);
    return step.stream.LaunchAsync(
        [&](cpu::ThreadPool& threads) { cpu::Extract(in, shape, layout, out, threads); },
        [&](cudaStream_t stream) { return gpu::ExtractAsync(in, shape, layout, out, stream); });
  });
  buffer = to;
  form.strides = StridesOf(shape, layout);
}

}  // namespace bevserve

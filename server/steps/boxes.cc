#include "server/steps/boxes.h"

namespace bevserve {

std::vector<size_t> MapsOf(const BoxHead& boxes) {
  std::vector<size_t> indices;
  for (const BoxHead::TaskOutputs& task : boxes.outputs) {
    for (const std::optional<size_t>& index : task) {
      if (index) indices.push_back(*index);
    }
  }
  return indices;
}

void SetUpBoxes(ProgramBuilder& program, const HeadNetwork& head,
                const std::vector<Buffer>& head_outputs, const Output& output) {
  const Buffer scratch = program.Reserve(program.backend().BoxMemory(head.boxes->decoding));
  const Buffer boxes = program.ReserveOutput(&output);
  // The frame keeps its model, and so `head`, alive.
  program.AddStep([=, &head](const StepContext& step) {
    BoxMaps maps{};
    for (size_t task = 0; task < head.boxes->outputs.size(); ++task) {
      for (size_t map = 0; map < maps[task].views.size(); ++map) {
        if (const std::optional<size_t> i = head.boxes->outputs[task][map])
          maps[task].views[map] = {step.memory.At(head_outputs[*i]),
                                   head.outputs[*i].dtype().value_or(DType::kFloat32)};
      }
    }
    BoxDecoding decoding = head.boxes->decoding;
    decoding.velocity_scale = static_cast<float>(step.velocity_scale);
    return step.stream.DecodeBoxesAsync(decoding, maps, step.memory.At<Box>(boxes),
                                        &step.events.flags().boxes, step.memory.At(scratch));
  });
}

}  // namespace bevserve

#include "server/steps/boxes/step.h"

#include <cstddef>

#include "kernels/detail/boxes/cpu.h"
#include "kernels/detail/boxes/cuda.h"
#include "server/model/networks.h"
#include "server/steps/boxes/head_maps.h"
#include "server/steps/boxes/proposals.h"
#include "server/steps/boxes/velocities.h"
#include "server/steps/flags.h"

namespace bevserve {
namespace {

// `boxes` belongs to the model, which the frame keeps alive.
PlacedOutput SetUpBoxes(ProgramBuilder& program, const BoxHead& boxes,
                        std::span<const PlacedOutput> offers, const Output* output) {
  const Buffer scratch =
      program.Reserve(program.backend().runs_cuda()
                          ? KernelMemory{.scratch = gpu::BoxScratchBytes(boxes.decoding)}
                          : KernelMemory{.internal = cpu::BoxScratchBytes(boxes.decoding)});
  const Buffer rows =
      program.ReserveOutput(output, boxes.decoding.most_boxes() * int64_t{sizeof(Box)});
  const Buffer report = program.ReserveFlags<BoxReport>();
  const FrameHistory* history = program.data().Find<FrameHistory>();
  program.AddStep([=, &boxes,
                   places = std::vector(offers.begin(), offers.end())](const StepContext& step) {
    const std::vector<TensorSpec>& specs = step.frame.model->head->outputs;
    BoxMaps maps{};
    for (size_t task = 0; task < boxes.outputs.size(); ++task) {
      for (size_t map = 0; map < maps[task].views.size(); ++map) {
        if (const std::optional<size_t> i = boxes.outputs[task][map])
          maps[task].views[map] = {step.memory.At(places[*i].data),
                                   specs[*i].dtype().value_or(DType::kFloat32)};
      }
    }
    BoxDecoding decoding = boxes.decoding;
    decoding.velocity_scale = VelocityScaleOf(history);
    auto* out = step.memory.At<Box>(rows);
    auto* found = step.memory.At<BoxReport>(report);
    return step.stream.LaunchAsync(
        [&](cpu::ThreadPool& /*threads*/) { *found = cpu::DecodeBoxes(decoding, maps, out); },
        [&](cudaStream_t stream) {
          return gpu::DecodeBoxesAsync(decoding, maps, out, found, step.memory.At(scratch), stream);
        });
  });
  program.AddDeviceCheck([=](const FrameContext& done) {
    return done.memory.At<BoxReport>(report)->non_finite != 0 ? NetworkGaveNaN("head")
                                                              : absl::OkStatus();
  });
  return {rows, report + offsetof(BoxReport, count)};
}

OutputOffer OfferBoxes(const BoxHead& boxes, const std::vector<std::string>& classes) {
  OutputOffer offer{.spec = {kBoxesName, kBevFloat32, {boxes.decoding.most_boxes(), Box::kColumns}},
                    .rows_vary = true,
                    .classes = classes,
                    .set_up = [boxes](ProgramBuilder& program, auto offers, const Output* output) {
                      return SetUpBoxes(program, boxes, offers, output);
                    }};
  for (const BoxHead::TaskOutputs& task : boxes.outputs) {
    for (const std::optional<size_t>& index : task) {
      if (index) offer.made_from.push_back(*index);
    }
  }
  return offer;
}

}  // namespace

absl::StatusOr<std::string> ReadBoxes(const YAML::Node& value,
                                      const std::filesystem::path& /*folder*/,
                                      ModelSettings& settings) {
  if (AreFromProposals(value)) return ReadProposals(value, settings);
  BEV_ASSIGN_OR_RETURN(const BoxSettings keys, ParseBoxes(value));
  const auto attach = [keys](const Model& model, const SampleOutputs& sample,
                             HeadNetwork& head) -> absl::Status {
    BEV_ASSIGN_OR_RETURN(const BoxHead boxes, FindBoxMaps(model, keys, head.outputs, sample));
    head.offers.push_back(OfferBoxes(boxes, keys.classes));
    return absl::OkStatus();
  };
  settings.after_head.push_back({kBoxesName, attach});
  return absl::StrCat("boxes ", CanonicalText(keys), "\n");
}

}  // namespace bevserve

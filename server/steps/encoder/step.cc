#include "server/steps/encoder/step.h"

#include <utility>

#include "server/model/model.h"
#include "server/steps/depth_image.h"
#include "server/steps/flags.h"
#include "server/steps/history/stereo.h"
#include "server/steps/pool/dense_inputs.h"
#include "server/steps/resize.h"
#include "server/steps/resources.h"

namespace bevserve {
namespace {

// An input that is the earlier frame's output gives that output its place in `outputs`.
Buffer SetUpOtherInput(ProgramBuilder& program, size_t index, const ExtrasLoader& extras,
                       std::vector<Buffer>& outputs) {
  const Model& model = *program.frame().model;
  const ExtraInput& input = model.settings.encoder_network.inputs[index];
  const TensorSpec& row = model.encoder->copies[0]->inputs()[index + 1];
  const DType dtype = row.dtype().value_or(DType::kFloat32);
  switch (input.source) {
    case InputSource::kRequest:
    case InputSource::kCalibration:
    case InputSource::kEgoMotion:  // these two are only for a head
    case InputSource::kTimeStep:
      break;
    case InputSource::kPoints:
      return SetUpDepthImage(program, extras, dtype);
    case InputSource::kCameraMotion:
      return SetUpCameraMotion(program, dtype);
    case InputSource::kHasEarlier:
      return SetUpHasEarlier(program, dtype);
    case InputSource::kEarlier:
      return SetUpEarlierOutput(program, input.output, row.bytes(),
                                outputs[model.encoder->earlier_outputs.at(index)]);
  }
  return extras.Find(program.frame(), input.name);
}

}  // namespace

Encoded SetUpEncoder(ProgramBuilder& program, const EncoderNetwork& encoder,
                     const std::vector<SourceImage>& images, const ExtrasLoader& extras) {
  const Frame& frame = program.frame();
  Network& network = *encoder.copies[program.resources().index];
  const int cameras = frame.projection.shape.cameras;
  std::vector<Buffer> inputs{SetUpResizeAndNormalise(program, images, encoder.normalisation)};
  std::vector<Buffer> outputs(network.outputs().size());
  for (size_t i = 0; i + 1 < network.inputs().size(); ++i)
    inputs.push_back(SetUpOtherInput(program, i, extras, outputs));
  const Buffer has_nan =
      FailIfSet(program, [] { return ClientSentNaN("the encoder's other inputs"); });
  for (size_t i = 1; i < inputs.size(); ++i)
    SetUpFiniteCheck(program, inputs[i], network.inputs()[i].WithRows(cameras), has_nan);
  for (size_t i = 0; i < outputs.size(); ++i) {
    if (encoder.further_outputs.contains(i)) {
      const Output* wanted = frame.FindOutput(Origin::kEncoder, encoder.further_outputs.at(i));
      if (wanted != nullptr) outputs[i] = program.ReserveOutput(wanted);
    } else if (!outputs[i]) {
      outputs[i] = program.Reserve(network.outputs()[i].bytes() * cameras);
    }
  }

  const EncoderPart& depth = encoder.depth;
  const EncoderPart& features = encoder.features;
  const Encoded encoded{outputs[depth.output] + depth.offset,
                        outputs[features.output] + features.offset,
                        {{nullptr, depth.dtype, depth.strides},
                         encoder.depth_is_logits,
                         {nullptr, features.dtype, features.strides},
                         encoder.channels}};
  program.AddNetworkCall({.network = &network,
                          .role = "the encoder",
                          .rows = cameras,
                          .inputs = std::move(inputs),
                          .outputs = outputs});
  for (const auto& [index, name] : encoder.further_outputs) {
    if (!outputs[index]) continue;
    SetUpFiniteCheck(program, outputs[index], network.outputs()[index].WithRows(cameras),
                     WarnOfNaNIfSet(program, "there is NaN or infinity in the encoder's outputs"));
  }
  // These copies are only for the client to look at. Pooling from them would change a grid's last
  // bits.
  if (const Output* wanted = frame.FindOutput(Origin::kEncoder, kDepthName))
    SetUpDenseDepth(program, encoded, wanted);
  if (const Output* wanted = frame.FindOutput(Origin::kEncoder, kFeaturesName))
    SetUpDenseFeatures(program, encoded, wanted);
  return encoded;
}

}  // namespace bevserve

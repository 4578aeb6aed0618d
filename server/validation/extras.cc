#include "server/validation/extras.h"

#include <algorithm>

#include "kernels/geometry/calibration_vector.h"
#include "kernels/status_macros.h"
#include "server/core/dense.h"
#include "server/model/model.h"
#include "server/model/networks.h"

namespace bevserve {
namespace {

// `rows` has one for each camera, in the request's order. They are not copied.
absl::Cord InRigOrder(const absl::Cord& rows, const Frame& frame) {
  std::vector<absl::Cord> sorted(frame.rig.cameras.size());
  const size_t bytes = rows.size() / sorted.size();
  for (size_t i = 0; i < sorted.size(); ++i)
    sorted[frame.IndexInRig(i)] = rows.Subcord(i * bytes, bytes);
  absl::Cord joined;
  for (const absl::Cord& row : sorted) joined.Append(row);
  return joined;
}

absl::StatusOr<ExtraTensor> ReadExtra(const InputTensor& tensor, const InputOffer& offer,
                                      const Frame& frame) {
  if (offer.read != nullptr) return offer.read(tensor);
  const TensorSpec& spec = offer.spec;
  const bool by_camera = spec.shape[0] < 0;
  ExtraTensor extra{.name = tensor.name,
                    .shape = spec.WithRows(by_camera ? std::ssize(frame.rig.cameras) : 1).shape,
                    .payload = tensor.payload(),
                    .wanted = spec.dtype().value_or(DType::kFloat32)};
  BEV_ASSIGN_OR_RETURN(extra.sent,
                       CheckArray(tensor, extra.shape, by_camera ? "[N,...]" : "[1,...]"));
  if (by_camera && !frame.request_order.empty())
    extra.payload.data = InRigOrder(extra.payload.data, frame);
  return extra;
}

bool Has(const Frame& frame, std::string_view name) {
  return std::ranges::count(frame.extras, name, &ExtraTensor::name) > 0;
}

absl::Status CheckPresent(const Frame& frame, const std::vector<InputOffer>& inputs) {
  for (const InputOffer& input : inputs) {
    if (!Has(frame, input.spec.name)) return Invalid("inputs: ", input.spec.name, " is missing");
  }
  return absl::OkStatus();
}

void AddCalibration(Frame& frame) {
  const Model& model = *frame.model;
  const std::vector<ExtraInput>& listed = model.settings.encoder_network.inputs;
  for (size_t i = 0; i < listed.size(); ++i) {
    if (listed[i].source != InputSource::kCalibration) continue;
    std::string bytes;
    for (const Camera& camera : frame.rig.cameras) {
      const auto numbers = CalibrationVector(model.view, frame.rig, camera);
      bytes.append(reinterpret_cast<const char*>(numbers.data()), sizeof(numbers));
    }
    frame.extras.push_back(
        {listed[i].name,
         {std::ssize(frame.rig.cameras), kCalibrationNumbers},
         {absl::Cord(bytes)},
         DType::kFloat32,
         model.encoder->copies[0]->inputs()[i + 1].dtype().value_or(DType::kFloat32)});
  }
}

}  // namespace

absl::Status AddExtra(const InputTensor& tensor, const InputOffer& offer, Frame& frame) {
  if (Has(frame, tensor.name)) return Invalid("name: the frame has it already");
  BEV_ASSIGN_OR_RETURN(ExtraTensor extra, ReadExtra(tensor, offer, frame));
  frame.extras.push_back(std::move(extra));
  return absl::OkStatus();
}

absl::Status CompleteExtras(Frame& frame) {
  const Model& model = *frame.model;
  if (model.encoder && std::holds_alternative<ImageInputs>(frame.inputs)) {
    BEV_RETURN_IF_ERROR(CheckPresent(frame, model.encoder->extra_inputs));
    AddCalibration(frame);
  }
  if (model.RunsHeadFor(frame)) return CheckPresent(frame, model.head->extra_inputs);
  std::erase_if(frame.extras, [&](const ExtraTensor& extra) {
    return std::ranges::count(model.head_inputs(), extra.name, &ExtraInput::name) > 0;
  });
  return absl::OkStatus();
}

}  // namespace bevserve

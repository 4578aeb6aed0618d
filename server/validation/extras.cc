#include "server/validation/extras.h"

#include <algorithm>

#include "kernels/geometry/calibration_vector.h"
#include "kernels/status_macros.h"
#include "server/runtime/model_networks.h"
#include "server/validation/dense.h"

namespace bevserve {
namespace {

constexpr int64_t kMostPointColumns = 64;

absl::StatusOr<ExtraTensor> ReadPoints(const InputTensor& tensor) {
  const std::vector<int64_t>& shape = tensor.shape;
  if (shape.size() != 2 || shape[0] < 0 || shape[0] > kMaxFrameBytes || shape[1] < 3 ||
      shape[1] > kMostPointColumns)
    return Invalid("shape: got ", ShapeText(tensor), "; give [P,K], with 3 to ", kMostPointColumns,
                   " columns that start with x, y and z");
  BEV_ASSIGN_OR_RETURN(const DType dtype, CheckArray(tensor, shape, "[P,K]"));
  if (dtype != DType::kFloat32) return Invalid("dtype: points must be FP32");
  return ExtraTensor{tensor.name, shape, tensor.payload()};
}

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

absl::StatusOr<ExtraTensor> ReadExtra(const InputTensor& tensor, const Frame& frame) {
  const Model& model = *frame.model;
  if (tensor.name == kPointsName && model.settings.encoder_network.takes_points())
    return ReadPoints(tensor);
  std::vector<TensorSpec> specs = EncoderExtrasOf(model);
  std::ranges::move(HeadExtrasOf(model), std::back_inserter(specs));
  const TensorSpec& spec = *std::ranges::find(specs, tensor.name, &TensorSpec::name);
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

absl::Status CheckPresent(const Frame& frame, const std::vector<TensorSpec>& specs) {
  for (const TensorSpec& spec : specs) {
    if (!Has(frame, spec.name)) return Invalid("inputs: ", spec.name, " is missing");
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

std::vector<TensorSpec> EncoderExtrasOf(const Model& model) {
  std::vector<TensorSpec> specs;
  const std::vector<ExtraInput>& listed = model.settings.encoder_network.inputs;
  for (size_t i = 0; model.encoder && i < listed.size(); ++i) {
    if (listed[i].source != InputSource::kRequest) continue;
    specs.emplace_back(model.encoder->copies[0]->inputs()[i + 1].WithRows(-1)).name =
        listed[i].name;
  }
  if (model.settings.encoder_network.takes_points())
    specs.push_back({std::string(kPointsName), kBevFloat32, {-1, 3}});
  return specs;
}

std::vector<TensorSpec> HeadExtrasOf(const Model& model) {
  std::vector<TensorSpec> specs;
  for (size_t i = 0; model.head && i < model.head_inputs().size(); ++i)
    specs.emplace_back(model.head->copies[0]->inputs()[i + 1]).name = model.head_inputs()[i].name;
  return specs;
}

absl::Status AddExtra(const InputTensor& tensor, Frame& frame) {
  if (Has(frame, tensor.name)) return Invalid("name: the frame has it already");
  BEV_ASSIGN_OR_RETURN(ExtraTensor extra, ReadExtra(tensor, frame));
  frame.extras.push_back(std::move(extra));
  return absl::OkStatus();
}

absl::Status CompleteExtras(Frame& frame) {
  const Model& model = *frame.model;
  if (model.encoder && std::holds_alternative<ImageInputs>(frame.inputs)) {
    BEV_RETURN_IF_ERROR(CheckPresent(frame, EncoderExtrasOf(model)));
    AddCalibration(frame);
  }
  if (frame.runs_head()) return CheckPresent(frame, HeadExtrasOf(model));
  std::erase_if(frame.extras,
                [&](const ExtraTensor& extra) { return model.IsHeadInput(extra.name); });
  return absl::OkStatus();
}

}  // namespace bevserve

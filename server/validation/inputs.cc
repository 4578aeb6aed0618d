#include "server/validation/inputs.h"

#include <algorithm>

#include "absl/strings/str_join.h"
#include "common/quote.h"
#include "kernels/limits.h"
#include "kernels/status_macros.h"
#include "server/core/dense.h"
#include "server/model/interface.h"
#include "server/validation/cameras.h"
#include "server/validation/extras.h"
#include "server/validation/image.h"

namespace bevserve {
namespace {

std::string InputLabel(int index, const InputTensor& tensor) {
  return absl::StrCat("inputs[", index, "] (", Printable(tensor.name),
                      tensor.camera.empty() ? "" : " of ", Printable(tensor.camera), ").");
}

bool SkipsTheEncoder(const InputTensor& tensor) {
  return tensor.name == kDepthName || tensor.name == kLogitsName || tensor.name == kFeaturesName;
}

absl::Status ReadDepth(const InputTensor& tensor, FrustumShape frustum, TensorInputs& out) {
  if (tensor.layout != RequestedLayout::kUnspecified &&
      tensor.layout != RequestedLayout::kChannelsFirst) {
    return Invalid("layout: depth is always [N,D,H,W]");
  }
  BEV_ASSIGN_OR_RETURN(
      out.format.depth_dtype,
      CheckArray(tensor, {frustum.cameras, frustum.depths, frustum.height, frustum.width},
                 "[N,D,H,W]"));
  out.format.depth_is_logits = tensor.name == kLogitsName;
  out.depth = tensor.payload();
  return absl::OkStatus();
}

absl::Status ReadFeatures(const InputTensor& tensor, FrustumShape frustum, TensorInputs& out) {
  TensorFormat& format = out.format;
  BEV_ASSIGN_OR_RETURN(format.feature_layout, ReadLayout(tensor.layout, Layout::kChannelsLast));
  const bool last = format.feature_layout == Layout::kChannelsLast;
  const std::string_view axes = last ? "[N,H,W,C]" : "[N,C,H,W]";
  const int64_t channels = std::ssize(tensor.shape) == 4 ? tensor.shape[last ? 3 : 1] : 0;
  if (channels < 1 || channels > kMaxChannels) {
    return Invalid("shape: got ", ShapeText(tensor), "; give ", axes, " with 1 to ", kMaxChannels,
                   " channels");
  }
  const std::vector<int64_t> shape =
      ImageShape(frustum.cameras, channels, frustum.height, frustum.width, format.feature_layout);
  BEV_ASSIGN_OR_RETURN(format.feature_dtype, CheckArray(tensor, shape, axes));
  out.features = tensor.payload();
  return absl::OkStatus();
}

absl::StatusOr<TensorInputs> ReadTensors(std::span<const InputTensor> inputs,
                                         FrustumShape frustum) {
  TensorInputs out;
  for (int i = 0; i < std::ssize(inputs); ++i) {
    const InputTensor& tensor = inputs[i];
    if (!SkipsTheEncoder(tensor)) continue;
    const bool is_features = tensor.name == kFeaturesName;
    absl::Status status;
    if (!(is_features ? out.features : out.depth).empty()) {
      status = Invalid("name: the frame has its ", is_features ? "features" : "depth", " already");
    } else {
      status = is_features ? ReadFeatures(tensor, frustum, out) : ReadDepth(tensor, frustum, out);
    }
    if (!status.ok()) return Within(InputLabel(i, tensor), status);
  }
  if (out.depth.empty()) return Invalid("inputs: depth (or depth_logits) is missing");
  if (out.features.empty()) return Invalid("inputs: features is missing");
  return out;
}

absl::Status AddImage(const InputTensor& tensor, const Frame& frame, ImageInputs& out) {
  BEV_ASSIGN_OR_RETURN(const size_t index, FindCamera(frame.rig, tensor.camera));
  ImageInput& image = out.images[index];
  const bool follows_packet = image.encoding == ImageEncoding::kVideo && IsVideo(tensor.encoding);
  if (!image.payload.empty() && !follows_packet) return Invalid("camera: it has an image already");
  const Preprocessing steps = PreprocessingFor(frame.model->view, frame.rig.cameras[index]);
  BEV_ASSIGN_OR_RETURN(image, ReadImage(tensor, steps, frame.video.get()));
  return absl::OkStatus();
}

absl::StatusOr<ImageInputs> ReadImages(std::span<const InputTensor> inputs, const Frame& frame) {
  const Rig& rig = frame.rig;
  ImageInputs out{std::vector<ImageInput>(rig.cameras.size())};
  for (int i = 0; i < std::ssize(inputs); ++i) {
    if (inputs[i].name != kImageName) continue;
    if (const absl::Status status = AddImage(inputs[i], frame, out); !status.ok())
      return Within(InputLabel(i, inputs[i]), status);
  }
  for (size_t i = 0; i < out.images.size(); ++i) {
    if (out.images[i].payload.empty())
      return Invalid("inputs: there is no image for ", CameraLabel(i, rig.cameras[i].name));
  }
  return out;
}

absl::StatusOr<const InputOffer*> FindInput(const InputTensor& tensor,
                                            const std::vector<InputOffer>& offered) {
  const auto name_of = [](const InputOffer& input) -> const std::string& {
    return input.spec.name;
  };
  if (const auto found = std::ranges::find(offered, tensor.name, name_of); found != offered.end())
    return &*found;
  return Invalid("name: give one of ",
                 absl::StrJoin(offered, ", ", [&](std::string* out, const InputOffer& input) {
                   out->append(name_of(input));
                 }));
}

}  // namespace

absl::Status ReadInputs(std::span<const InputTensor> inputs, Frame& frame) {
  const Model& model = *frame.model;
  if (inputs.empty()) return Invalid("inputs: give images, or depth and features");
  using enum InputOffer::For;
  const std::vector<InputOffer> offered = InputsOf(model);
  std::optional<bool> has_tensors;  // rather than images, as the first input that tells says
  for (int i = 0; i < std::ssize(inputs); ++i) {
    const InputTensor& tensor = inputs[i];
    if (tensor.name == kImageName && model.settings.encoder == Encoder::kNone) {
      return Invalid("inputs: model ", model.name,
                     " has no encoder, so it takes depth and features rather than images");
    }
    const absl::StatusOr<const InputOffer*> found = FindInput(tensor, offered);
    if (!found.ok()) return Within(InputLabel(i, tensor), found.status());
    const InputOffer& offer = **found;
    if (offer.part != kHead && !has_tensors) has_tensors = offer.part == kPool;
    if (offer.part != kHead && has_tensors != (offer.part == kPool))
      return Invalid(InputLabel(i, tensor), "name: a frame has images or tensors, not both");
    if (offer.part == kEncoder || offer.part == kHead)
      BEV_RETURN_IF_ERROR(Within(InputLabel(i, tensor), AddExtra(tensor, offer, frame)));
  }
  if (!has_tensors.value_or(model.settings.encoder == Encoder::kNone)) {
    BEV_ASSIGN_OR_RETURN(frame.inputs, ReadImages(inputs, frame));
    frame.channels = model.channels();
    return absl::OkStatus();
  }
  const FrustumShape& frustum = frame.projection.shape;
  BEV_ASSIGN_OR_RETURN(const TensorInputs read, ReadTensors(inputs, frustum));
  frame.channels =
      static_cast<int>(read.features.size() / SizeOf(read.format.feature_dtype) / frustum.rays());
  frame.inputs = read;
  return absl::OkStatus();
}

}  // namespace bevserve

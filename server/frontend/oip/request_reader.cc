#include "server/frontend/oip/request_reader.h"

#include <algorithm>
#include <map>
#include <optional>

#include "kernels/status_macros.h"
#include "proto/rig_json.h"
#include "proto/rig_reader.h"
#include "server/core/frame.h"
#include "server/frontend/oip/names.h"
#include "server/steps/staging.h"

namespace bevserve::oip {
namespace {

// Parsed, JSON takes many times its text.
constexpr size_t kLongestRigText = kMiB;

// An input, with its data in the protocol's raw form.
struct Input {
  const inference::InferInputTensor& tensor;
  absl::Cord data;
};

template <typename Number>
std::string_view BytesOf(const Number* values, size_t count = 1) {
  return {reinterpret_cast<const char*>(values), count * sizeof(Number)};
}

absl::Cord ToRaw(const inference::InferTensorContents& contents) {
  absl::Cord raw;
  const auto append = [&](const auto& values) {
    raw.Append(BytesOf(values.data(), values.size()));
  };
  append(contents.int64_contents());
  append(contents.fp32_contents());
  append(contents.fp64_contents());
  // UINT8 is the only unsigned type that an input can have.
  raw.Append(std::string(contents.uint_contents().begin(), contents.uint_contents().end()));
  for (const std::string& element : contents.bytes_contents()) {
    const auto length = static_cast<uint32_t>(element.size());
    raw.Append(BytesOf(&length));
    raw.Append(element);
  }
  return raw;
}

absl::Status CheckDatatype(const Input& input, std::string_view wanted) {
  if (input.tensor.datatype() == wanted) return absl::OkStatus();
  return Invalid("datatype: got ", Quote(input.tensor.datatype()), "; give ", wanted);
}

// The input must hold one of `counts` numbers.
template <typename Number>
absl::StatusOr<std::vector<Number>> ReadNumbers(const Input& input, std::string_view datatype,
                                                std::initializer_list<size_t> counts,
                                                std::string_view shape) {
  BEV_RETURN_IF_ERROR(CheckDatatype(input, datatype));
  const size_t bytes = input.data.size();
  if (bytes % sizeof(Number) != 0 || std::ranges::count(counts, bytes / sizeof(Number)) == 0)
    return Invalid("got ", bytes, " bytes; give ", shape);
  std::vector<Number> numbers(bytes / sizeof(Number));
  CopyToArray(input.data, reinterpret_cast<std::byte*>(numbers.data()));
  return numbers;
}

absl::StatusOr<std::vector<absl::Cord>> ReadElements(const Input& input, size_t count,
                                                     std::string_view meaning) {
  BEV_RETURN_IF_ERROR(CheckDatatype(input, "BYTES"));
  std::vector<absl::Cord> elements;
  absl::Cord rest = input.data;
  while (!rest.empty() && elements.size() < count) {
    uint32_t length = 0;
    CopyToArray(rest.Subcord(0, sizeof(length)), reinterpret_cast<std::byte*>(&length));
    if (rest.size() < sizeof(length) + length)
      return Invalid("element ", elements.size(),
                     " is cut short; each follows its length, in four bytes");
    elements.push_back(rest.Subcord(sizeof(length), length));
    rest.RemovePrefix(sizeof(length) + length);
  }
  if (rest.empty() && elements.size() == count) return elements;
  return Invalid("got ", rest.empty() ? "" : "over ", elements.size(), " elements; give ", count,
                 meaning);
}

absl::StatusOr<Rig> ReadRigText(const Input& input) {
  BEV_ASSIGN_OR_RETURN(const auto text, ReadElements(input, 1, ", with rig.json's text"));
  if (text[0].size() > kLongestRigText) return Invalid("it has over ", kLongestRigText, " bytes");
  BEV_ASSIGN_OR_RETURN(const v1::Rig message, ParseRigJson(std::string(text[0])));
  return ReadRig(message);
}

absl::StatusOr<std::vector<absl::StatusOr<Affine3>>> ReadPoses(const Input& input, size_t count) {
  const std::string shape =
      count == 1 ? "[4,4]" : absl::StrCat("[", count, ",4,4], a pose for each camera");
  BEV_ASSIGN_OR_RETURN(const auto numbers,
                       ReadNumbers<double>(input, "FP64", {16 * count, 12 * count}, shape));
  const auto each = static_cast<ptrdiff_t>(numbers.size() / count);
  std::vector<absl::StatusOr<Affine3>> poses;
  for (auto first = numbers.begin(); first != numbers.end(); first += each)
    poses.push_back(ReadPose({first, first + each}));
  return poses;
}

absl::StatusOr<std::vector<absl::Cord>> SplitPixels(const Input& input, size_t cameras) {
  const auto& shape = input.tensor.shape();
  if (shape.size() < 3 || std::cmp_not_equal(shape[0], cameras) || input.data.size() % cameras != 0)
    return Invalid("shape: give [", cameras, ",height,width,channels], an image for each camera");
  const size_t each = input.data.size() / cameras;
  std::vector<absl::Cord> images(cameras);
  for (size_t i = 0; i < cameras; ++i) images[i] = input.data.Subcord(i * each, each);
  return images;
}

// A file's own first bytes say what it is. The JPEG decoder explains what is wrong with any other.
Encoding EncodingOfFile(const absl::Cord& file) {
  return file.StartsWith("\x89PNG") ? Encoding::kPng : Encoding::kJpeg;
}

absl::Status AddImages(const Input& input, const Parameters& parameters, Request& request) {
  const std::vector<Camera>& cameras = request.rig.cameras;
  const bool are_pixels = input.tensor.datatype() == "UINT8";
  BEV_ASSIGN_OR_RETURN(
      const auto images,
      are_pixels ? SplitPixels(input, cameras.size())
                 : ReadElements(input, cameras.size(), ", one for each of the rig's cameras"));
  for (size_t i = 0; i < images.size(); ++i) {
    if (images[i].empty()) continue;
    InputTensor image{.name = std::string(kImageName),
                      .camera = cameras[i].name,
                      .encoding = parameters.image_encoding,
                      .yuv_matrix = parameters.yuv_matrix,
                      .full_range = parameters.full_range,
                      .data = images[i]};
    if (image.encoding == Encoding::kUnspecified)
      image.encoding = are_pixels ? Encoding::kRgb8 : EncodingOfFile(images[i]);
    if (are_pixels)
      image.shape.assign(input.tensor.shape().begin() + 1, input.tensor.shape().end());
    request.inputs.push_back(std::move(image));
  }
  return absl::OkStatus();
}

absl::Status AddTensor(const Input& input, RequestedLayout features_layout, Request& request) {
  const inference::InferInputTensor& tensor = input.tensor;
  if (tensor.datatype() != "FP32" && tensor.datatype() != "FP16")
    return Invalid("datatype: got ", Quote(tensor.datatype()), "; give FP32 or FP16");
  request.inputs.push_back(
      {.name = tensor.name(),
       .dtype = tensor.datatype() == "FP16" ? RequestedType::kFloat16 : RequestedType::kFloat32,
       .layout = tensor.name() == kFeaturesName ? features_layout : RequestedLayout::kUnspecified,
       .shape = {tensor.shape().begin(), tensor.shape().end()},
       .data = input.data});
  return absl::OkStatus();
}

// Until the cameras' own poses are read, all of them fired at the reference pose.
absl::Status ReadReferencePose(const Input& input, Request& request) {
  BEV_ASSIGN_OR_RETURN(const auto poses, ReadPoses(input, 1));
  EgoMotion& motion = request.ego_motion.emplace();
  BEV_ASSIGN_OR_RETURN(motion.reference_to_world, poses[0]);
  for (const Camera& camera : request.rig.cameras)
    motion.cameras.push_back({camera.name, poses[0]});
  return absl::OkStatus();
}

absl::Status ReadCameraPoses(const Input& input, Request& request) {
  if (!request.ego_motion) return Invalid("it needs ", kReferencePoseName, " too");
  BEV_ASSIGN_OR_RETURN(const auto poses, ReadPoses(input, request.rig.cameras.size()));
  for (size_t i = 0; i < poses.size(); ++i) request.ego_motion->cameras[i].ego_to_world = poses[i];
  return absl::OkStatus();
}

absl::Status Add(const Input& input, const Parameters& parameters, Request& request) {
  const std::string& name = input.tensor.name();
  if (name == kRigName) {
    BEV_ASSIGN_OR_RETURN(request.rig, ReadRigText(input));
    return absl::OkStatus();
  }
  if (name == kTimestampName) {
    BEV_ASSIGN_OR_RETURN(const auto numbers,
                         ReadNumbers<int64_t>(input, "INT64", {1}, "one number"));
    request.timestamp_ns = numbers[0];
    return absl::OkStatus();
  }
  if (name == kReferencePoseName) return ReadReferencePose(input, request);
  if (name == kCameraPosesName) return ReadCameraPoses(input, request);
  if (name == kImagesName) return AddImages(input, parameters, request);
  if (name == kImageName) return Invalid("give all of them as one input, ", kImagesName);
  return AddTensor(input, parameters.features_layout, request);
}

absl::StatusOr<std::map<std::string_view, Input>> InputsByName(const ReceivedRequest& received) {
  const auto& tensors = received.message.inputs();
  const std::vector<absl::Cord>& raw = received.raw_inputs;
  if (!raw.empty() && std::ssize(raw) != tensors.size())
    return Invalid("raw_input_contents: got ", raw.size(), " for ", tensors.size(), " inputs");
  std::map<std::string_view, Input> inputs;
  for (const inference::InferInputTensor& tensor : tensors) {
    const Input input{tensor, raw.empty() ? ToRaw(tensor.contents()) : raw[inputs.size()]};
    if (!inputs.emplace(tensor.name(), input).second)
      return Invalid("inputs: ", Quote(tensor.name()), " is given twice");
  }
  return inputs;
}

}  // namespace

absl::StatusOr<Request> ReadRequest(const ReceivedRequest& received, const Parameters& parameters,
                                    ModelHandle model) {
  BEV_ASSIGN_OR_RETURN(auto inputs, InputsByName(received));
  if (!inputs.contains(kRigName))
    return Invalid("inputs: ", kRigName, " is missing; give rig.json's text as one BYTES element");
  Request request{.model = std::move(model)};
  const auto add = [&](const Input& input) {
    return Within(Printable(input.tensor.name()) + ": ", Add(input, parameters, request));
  };
  // Others are read against these.
  for (const std::string_view first : {kRigName, kReferencePoseName}) {
    if (const auto entry = inputs.extract(first)) BEV_RETURN_IF_ERROR(add(entry.mapped()));
  }
  for (const auto& entry : inputs) BEV_RETURN_IF_ERROR(add(entry.second));
  return request;
}

}  // namespace bevserve::oip

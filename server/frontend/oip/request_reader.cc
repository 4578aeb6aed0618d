#include "server/frontend/oip/request_reader.h"

#include <algorithm>
#include <map>
#include <optional>

#include "common/rig_json.h"
#include "common/rig_reader.h"
#include "kernels/status_macros.h"
#include "server/core/frame.h"
#include "server/frontend/oip/names.h"
#include "server/model/interface.h"
#include "server/steps/load/staging.h"

namespace bevserve::oip {
namespace {

// Parsed, JSON takes many times its text.
constexpr size_t kLongestRigText = kMiB;

// An input, with its data in the protocol's raw form.
struct Input {
  const inference::InferInputTensor& tensor;
  absl::Cord data;
};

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

// Triton's clients put a batch axis first wherever a model's configuration allows batches.
absl::StatusOr<std::vector<int64_t>> WithoutBatchAxis(const Input& input, bool has_one) {
  const auto& shape = input.tensor.shape();
  if (has_one && shape[0] != 1)
    return Invalid("shape: it starts with a batch of ", shape[0], ", but a request is one frame");
  return std::vector<int64_t>(shape.begin() + (has_one ? 1 : 0), shape.end());
}

// A row of UINT8 for each camera: its pixels, or else its file, with any padding after that.
struct ImageRows {
  std::vector<absl::Cord> data;
  std::vector<int64_t> pixels_shape;  // empty for files
};

absl::StatusOr<ImageRows> SplitRows(const Input& input, Encoding encoding, size_t cameras) {
  const auto& sent = input.tensor.shape();
  const bool are_pixels = encoding == Encoding::kUnspecified
                              ? sent.size() > 3
                              : encoding != Encoding::kJpeg && encoding != Encoding::kPng;
  // Pixels with one channel may have no axis for it.
  constexpr int64_t kMostChannels = 3;
  const bool has_batch_axis =
      are_pixels ? sent.size() == 5 || (sent.size() == 4 && sent[0] == 1 &&
                                        std::cmp_equal(sent[1], cameras) && sent[3] > kMostChannels)
                 : sent.size() == 3 && std::cmp_equal(sent[1], cameras);
  BEV_ASSIGN_OR_RETURN(std::vector<int64_t> shape, WithoutBatchAxis(input, has_batch_axis));
  if (!are_pixels && shape.size() == 1) shape.insert(shape.begin(), 1);
  if ((are_pixels ? shape.size() < 3 : shape.size() != 2) ||
      std::cmp_not_equal(shape[0], cameras) || input.data.size() % cameras != 0) {
    return Invalid("shape: give [", cameras, ",height,width,channels] for pixels, or [", cameras,
                   ",bytes] for files: an image for each camera");
  }
  ImageRows rows;
  const size_t each = input.data.size() / cameras;
  for (size_t i = 0; i < cameras; ++i) rows.data.push_back(input.data.Subcord(i * each, each));
  if (are_pixels) rows.pixels_shape.assign(shape.begin() + 1, shape.end());
  return rows;
}

// A file's own first bytes say what it is. The JPEG decoder explains what is wrong with any other.
Encoding EncodingOfFile(const absl::Cord& file) {
  return file.StartsWith("\x89PNG") ? Encoding::kPng : Encoding::kJpeg;
}

absl::Status AddImages(const Input& input, const Parameters& parameters, Request& request) {
  const std::vector<Camera>& cameras = request.rig.cameras;
  ImageRows rows;
  if (input.tensor.datatype() == "UINT8") {
    BEV_ASSIGN_OR_RETURN(rows, SplitRows(input, parameters.image_encoding, cameras.size()));
  } else {
    BEV_ASSIGN_OR_RETURN(
        rows.data, ReadElements(input, cameras.size(), ", one for each of the rig's cameras"));
  }
  for (size_t i = 0; i < cameras.size(); ++i) {
    if (rows.data[i].empty()) continue;
    InputTensor image{.name = std::string(kImageName),
                      .camera = cameras[i].name,
                      .encoding = parameters.image_encoding,
                      .shape = rows.pixels_shape,
                      .yuv_matrix = parameters.yuv_matrix,
                      .full_range = parameters.full_range,
                      .file = parameters.file,
                      .data = rows.data[i]};
    if (image.encoding == Encoding::kUnspecified)
      image.encoding = image.shape.empty() ? EncodingOfFile(image.data) : Encoding::kRgb8;
    request.inputs.push_back(std::move(image));
  }
  return absl::OkStatus();
}

// Validation refuses a name that the model lacks.
int64_t AxesOf(const std::string& name, const Model& model) {
  for (const InputOffer& input : InputsOf(model)) {
    if (input.spec.name == name && !input.spec.shape.empty()) return std::ssize(input.spec.shape);
  }
  return 4;
}

absl::Status AddTensor(const Input& input, RequestedLayout features_layout, Request& request) {
  const inference::InferInputTensor& tensor = input.tensor;
  if (tensor.datatype() != "FP32" && tensor.datatype() != "FP16")
    return Invalid("datatype: got ", Quote(tensor.datatype()), "; give FP32 or FP16");
  BEV_ASSIGN_OR_RETURN(
      std::vector<int64_t> shape,
      WithoutBatchAxis(input, tensor.shape_size() == AxesOf(tensor.name(), *request.model) + 1));
  request.inputs.push_back(
      {.name = tensor.name(),
       .dtype = tensor.datatype() == "FP16" ? RequestedType::kFloat16 : RequestedType::kFloat32,
       .layout = tensor.name() == kFeaturesName ? features_layout : RequestedLayout::kUnspecified,
       .shape = std::move(shape),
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
  const std::vector<absl::Cord>& raw = received.contents;
  if (std::ssize(raw) != tensors.size())
    return Invalid("raw_input_contents: got ", raw.size(), " for ", tensors.size(), " inputs");
  std::map<std::string_view, Input> inputs;
  for (const inference::InferInputTensor& tensor : tensors) {
    const Input input{tensor, raw[inputs.size()]};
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
  Request request{.model = std::move(model), .key_frame = parameters.key_frame};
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

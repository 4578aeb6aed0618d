#include "client/cpp/sample.h"

#include <algorithm>
#include <optional>
#include <string>
#include <vector>

#include "absl/strings/ascii.h"
#include "client/cpp/npy.h"
#include "client/cpp/tensor.h"
#include "client/cpp/video.h"
#include "common/read_file.h"
#include "common/rig_json.h"
#include "kernels/geometry/rig.h"

namespace bevserve::client {
namespace {

namespace fs = std::filesystem;

std::optional<v1::Encoding> VideoEncodingOf(const fs::path& path) {
  const std::string extension = absl::AsciiStrToLower(path.extension().string());
  if (extension == ".h264") return v1::ENCODING_H264;
  if (extension == ".h265") return v1::ENCODING_H265;
  return std::nullopt;
}

// Camera names are compared with the folder's listing, never made into paths.
absl::StatusOr<std::vector<fs::path>> ListImages(const fs::path& folder, bool videos) {
  std::vector<fs::path> images;
  std::error_code error;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder, error)) {
    const std::string extension = absl::AsciiStrToLower(entry.path().extension().string());
    if (extension == ".jpg" || extension == ".jpeg" || extension == ".png" ||
        (videos && VideoEncodingOf(entry.path()))) {
      images.push_back(entry.path());
    }
  }
  if (error) return absl::ErrnoToStatus(error.value(), "cannot list " + Printable(folder.string()));
  std::ranges::sort(images);
  return images;
}

// Goes by the content, since files are often misnamed.
absl::StatusOr<v1::Tensor> ParseImage(const std::string& file) {
  const bool jpeg = file.starts_with("\xFF\xD8");
  if (!jpeg && !file.starts_with("\x89PNG")) return Invalid("it is neither a JPEG nor a PNG");
  v1::Tensor tensor;
  tensor.set_name("image");
  tensor.set_encoding(jpeg ? v1::ENCODING_JPEG : v1::ENCODING_PNG);
  tensor.set_data(file);
  return tensor;
}

absl::StatusOr<v1::Tensor> PickImage(const std::vector<fs::path>& images, const std::string& name) {
  std::vector<fs::path> matches;
  std::ranges::copy_if(images, std::back_inserter(matches),
                       [&](const fs::path& path) { return path.stem().string() == name; });
  if (matches.empty()) {
    return absl::NotFoundError("the sample has no .jpg, .jpeg or .png of that name");
  }
  if (matches.size() > 1) {
    return Invalid("the sample has both ", Printable(matches[0].filename().string()), " and ",
                   Printable(matches[1].filename().string()), "; remove one");
  }
  if (const std::optional<v1::Encoding> video = VideoEncodingOf(matches[0])) {
    BEV_ASSIGN_OR_RETURN(std::string file, ReadFile(matches[0]));
    return MakeVideoPacket(name, *video, absl::Cord(std::move(file)), /*index=*/0);
  }
  BEV_ASSIGN_OR_RETURN(v1::Tensor tensor, ParseFile(matches[0], ParseImage));
  tensor.set_camera(name);
  return tensor;
}

absl::Status AddImages(const std::vector<fs::path>& images, bool allow_missing, v1::Frame& frame) {
  for (int i = 0; i < frame.rig().cameras_size(); ++i) {
    const std::string& name = frame.rig().cameras(i).name();
    absl::StatusOr<v1::Tensor> image = PickImage(images, name);
    if (allow_missing && absl::IsNotFound(image.status())) continue;
    BEV_ASSIGN_OR_RETURN(*frame.add_inputs(),
                         Within(CameraLabel(i, name) + ": ", std::move(image)));
  }
  return absl::OkStatus();
}

absl::StatusOr<v1::Tensor> LoadTensor(const fs::path& path, size_t axes, v1::DataType dtype) {
  return ParseFile(path, [&](const std::string& file) -> absl::StatusOr<v1::Tensor> {
    BEV_ASSIGN_OR_RETURN(Array array, ParseNpy(file));
    const bool batch_of_one = array.shape.size() == axes + 1 && array.shape.front() == 1;
    if (batch_of_one) array.shape.erase(array.shape.begin());
    const v1::DataType stored = array.stored_as_fp16 ? v1::DATA_TYPE_FP16 : v1::DATA_TYPE_FP32;
    return MakeTensor(path.stem().string(), array.shape, array.values,
                      dtype == v1::DATA_TYPE_UNSPECIFIED ? stored : dtype);
  });
}

// Whether `features` can only be [N,C,H,W], going by the H and W of `depth`.
bool IsChannelsFirst(const v1::Tensor& features, const v1::Tensor& depth) {
  if (features.shape_size() != 4 || depth.shape_size() != 4) return false;
  const auto size_at = [&](int axis) {
    return features.shape(axis) == depth.shape(2) && features.shape(axis + 1) == depth.shape(3);
  };
  return size_at(2) && !size_at(1);
}

bool Exists(const fs::path& path) {
  std::error_code unreadable;
  return fs::exists(path, unreadable);
}

absl::Status AddTensors(const fs::path& folder, v1::DataType dtype, v1::Frame& frame) {
  const bool logits = Exists(folder / "depth_logits.npy");
  if (logits && Exists(folder / "depth.npy")) {
    return Invalid("the sample has both depth.npy and depth_logits.npy; remove one");
  }
  v1::Tensor& depth = *frame.add_inputs();
  v1::Tensor& features = *frame.add_inputs();
  BEV_ASSIGN_OR_RETURN(depth,
                       LoadTensor(folder / (logits ? "depth_logits.npy" : "depth.npy"), 4, dtype));
  BEV_ASSIGN_OR_RETURN(features, LoadTensor(folder / "features.npy", 4, dtype));
  if (IsChannelsFirst(features, depth)) features.set_layout(v1::LAYOUT_CHANNELS_FIRST);
  return absl::OkStatus();
}

// Reads NAME.npy for each of these tensors of a Model. A file may leave out a leading extent of 1.
absl::Status AddNamedInputs(const fs::path& folder, const std::vector<v1::Tensor>& described,
                            v1::Frame& frame) {
  for (const v1::Tensor& wanted : described) {
    BEV_ASSIGN_OR_RETURN(const fs::path path, NpyPath(folder, wanted.name()));
    v1::Tensor& input = *frame.add_inputs();
    BEV_ASSIGN_OR_RETURN(input, LoadTensor(path, wanted.shape_size(), v1::DATA_TYPE_UNSPECIFIED));
    if (input.shape_size() + 1 == wanted.shape_size() && wanted.shape(0) == 1) {
      input.add_shape(1);
      std::ranges::rotate(*input.mutable_shape(), input.mutable_shape()->end() - 1);
    }
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<std::vector<v1::Tensor>> LoadImages(const fs::path& folder, const v1::Rig& rig) {
  BEV_ASSIGN_OR_RETURN(const std::vector<fs::path> images, ListImages(folder, /*videos=*/false));
  v1::Frame frame;
  *frame.mutable_rig() = rig;
  BEV_RETURN_IF_ERROR(AddImages(images, /*allow_missing=*/true, frame));
  return std::vector<v1::Tensor>(frame.inputs().begin(), frame.inputs().end());
}

absl::StatusOr<v1::Frame> LoadSample(const fs::path& folder, const SampleOptions& options) {
  v1::Frame frame;
  BEV_ASSIGN_OR_RETURN(*frame.mutable_rig(), ParseFile(folder / "rig.json", ParseRigJson));
  frame.set_id(Printable((folder / "").parent_path().filename().string()));
  BEV_ASSIGN_OR_RETURN(const std::vector<fs::path> images, ListImages(folder, options.videos));
  const bool has_images = std::ranges::any_of(frame.rig().cameras(), [&](const v1::Camera& camera) {
    return std::ranges::count(images, camera.name(),
                              [](const fs::path& path) { return path.stem().string(); }) > 0;
  });
  const bool has_tensors = Exists(folder / "features.npy") || Exists(folder / "depth.npy");
  if (images.empty() && !has_tensors) {
    return absl::NotFoundError(absl::StrCat(Printable(folder.string()),
                                            " has neither images nor depth.npy and features.npy"));
  }
  if (has_tensors && !(has_images && options.prefer_images)) {
    BEV_RETURN_IF_ERROR(AddTensors(folder, options.dtype, frame));
  } else {
    BEV_RETURN_IF_ERROR(AddImages(images, has_images && options.allow_missing_images, frame));
    BEV_RETURN_IF_ERROR(AddNamedInputs(folder, options.extra_inputs, frame));
    if (options.points) {
      BEV_ASSIGN_OR_RETURN(*frame.add_inputs(),
                           LoadTensor(folder / "points.npy", 2, v1::DATA_TYPE_FP32));
    }
  }
  BEV_RETURN_IF_ERROR(AddNamedInputs(folder, options.head_inputs, frame));
  return frame;
}

}  // namespace bevserve::client

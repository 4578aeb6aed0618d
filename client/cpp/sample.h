#pragma once

#include <filesystem>
#include <vector>

#include "absl/status/statusor.h"
#include "bevserve/v1/frame.pb.h"

namespace bevserve::client {

struct SampleOptions {
  // What to send tensors as. Unspecified keeps fp16 files in fp16, and makes others fp32.
  v1::DataType dtype = v1::DATA_TYPE_UNSPECIFIED;
  // Which to take from a folder that has both images and tensors.
  bool prefer_images = false;
  // Whether a camera may have no image, as under a model that names its cameras.
  bool allow_missing_images = false;
  // The encoder's other inputs as Model.tensors has them, to be read from NAME.npy.
  std::vector<v1::Tensor> extra_inputs;
  // Whether the encoder takes a lidar's points, to be read from points.npy.
  bool points = false;
  // The head's inputs, likewise from NAME.npy. These go with tensors as well as with images.
  std::vector<v1::Tensor> head_inputs;
  // Whether NAME.h264 or NAME.h265 may stand for a camera's image. Its input then holds the whole
  // file, for SplitVideo().
  bool videos = false;
};

// Reads a folder that holds rig.json with either an image for each camera, named after it, or
// features.npy with depth.npy or depth_logits.npy. The frame's id is the folder's name.
absl::StatusOr<v1::Frame> LoadSample(const std::filesystem::path& folder,
                                     const SampleOptions& options = {});

// The images in such a folder, from one listing of it: for each of the rig's cameras that has one,
// in order.
absl::StatusOr<std::vector<v1::Tensor>> LoadImages(const std::filesystem::path& folder,
                                                   const v1::Rig& rig);

}  // namespace bevserve::client

// One frame as a client asked for it, in no protocol's terms. server/validation makes it a Frame.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/strings/cord.h"
#include "common/codec/file_options.h"
#include "kernels/geometry/rig.h"
#include "server/core/shared_bytes.h"

namespace bevserve {

struct Model;
class VideoTurn;

// A loaded model, which never changes. Each frame holds one, and so keeps its model alive.
using ModelHandle = std::shared_ptr<const Model>;

// These four have the values of bevserve.v1's enums, which say what each means. They hold whatever
// number the client sent.
// NOLINTBEGIN(performance-enum-size)
enum class Encoding : int32_t {
  kUnspecified,
  kDense,
  kJpeg,
  kPng,
  kRgb8,
  kBgr8,
  kGrey8,
  kNv12,
  kYuyv,
  kSparse,
  kUyvy,
  kH264,
  kH265
};
enum class RequestedYuvMatrix : int32_t { kUnspecified, kBt601, kBt709 };
enum class RequestedType : int32_t { kUnspecified, kFloat32, kFloat16, kInt8 = 7 };
enum class RequestedLayout : int32_t { kUnspecified, kChannelsFirst, kChannelsLast };
// NOLINTEND(performance-enum-size)

inline bool IsVideo(Encoding encoding) {
  return encoding == Encoding::kH264 || encoding == Encoding::kH265;
}

// An input's bytes, wherever they are.
struct Payload {
  absl::Cord data;
  bool is_shared = false;  // `data` is then SharedBytes in one piece, which may be on the GPU

  int64_t size() const { return static_cast<int64_t>(data.size()); }
  bool empty() const { return data.empty(); }
};

struct InputTensor {
  std::string name;
  std::string camera;
  Encoding encoding = Encoding::kUnspecified;
  RequestedType dtype = RequestedType::kUnspecified;
  RequestedLayout layout = RequestedLayout::kUnspecified;
  std::vector<int64_t> shape;
  int64_t row_stride = 0;
  RequestedYuvMatrix yuv_matrix = RequestedYuvMatrix::kUnspecified;
  bool full_range = false;
  FileOptions file;
  int64_t packet_index = 0;
  absl::Cord data;
  std::optional<SharedBytes> shared;  // in place of `data`

  int64_t bytes() const {
    return static_cast<int64_t>(shared ? shared->bytes.size() : data.size());
  }
  Payload payload() const;
};

// A rectangle in the grid's frame, in metres.
struct RegionOfInterest {
  double x_low = 0;
  double x_high = 0;
  double y_low = 0;
  double y_high = 0;
};

struct OutputRequest {
  std::string name;  // empty for the grid
  Encoding encoding = Encoding::kUnspecified;
  RequestedType dtype = RequestedType::kUnspecified;
  RequestedLayout layout = RequestedLayout::kUnspecified;
  std::optional<RegionOfInterest> region;
};

struct EgoMotion {
  struct CameraPose {
    std::string camera;
    absl::StatusOr<Affine3> ego_to_world;  // a bad one is an error only if its camera is used
  };

  Affine3 reference_to_world;
  std::vector<CameraPose> cameras;
};

// The outputs are not here, since a call asks for them once for all of its frames.
struct Request {
  ModelHandle model;
  Rig rig;
  std::optional<EgoMotion> ego_motion;
  std::vector<InputTensor> inputs;
  std::optional<SharedBytes> reply_to;
  std::shared_ptr<VideoTurn> video;  // set on a stream that has had video
  int64_t timestamp_ns = 0;
  bool history_only = false;
  bool key_frame = false;
  bool stands_alone = false;  // no frame can come before or after it, and it asks for no reset
};

inline Payload InputTensor::payload() const {
  if (!shared) return {data};
  const std::string_view bytes(reinterpret_cast<const char*>(shared->bytes.data()),
                               shared->bytes.size());
  return {absl::MakeCordFromExternal(bytes, [region = shared->region] {}), true};
}

}  // namespace bevserve

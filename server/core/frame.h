// A request that has passed validation.
#pragma once

#include <cstdint>
#include <optional>
#include <string_view>
#include <variant>
#include <vector>

#include "kernels/detail/packing/job.h"
#include "kernels/geometry/image.h"
#include "kernels/geometry/projection.h"
#include "server/core/request.h"
#include "server/core/size_class.h"
#include "server/core/tensor_spec.h"
#include "server/core/warning.h"

namespace bevserve {

// The names of the tensors that the server itself takes and gives.
inline constexpr std::string_view kImageName = "image";
inline constexpr std::string_view kInputName = "input";
inline constexpr std::string_view kDepthName = "depth";
inline constexpr std::string_view kLogitsName = "depth_logits";
inline constexpr std::string_view kFeaturesName = "features";
inline constexpr std::string_view kGridName = "grid";
inline constexpr std::string_view kJoinedGridName = "joined_grid";

// The most that a frame's inputs may take once decoded. Eight 4K cameras take 190 MiB.
inline constexpr int64_t kMaxFrameBytes = 512 * kMiB;

enum class ImageEncoding : uint8_t { kRaw, kJpeg, kPng, kVideo };

struct ImageInput {
  ImageEncoding encoding = ImageEncoding::kRaw;
  SourceImage decoded;  // what the payload must turn out to be; `pixels` is null
  Payload payload;
  FileOptions file;
};

// What a frame brings for a network beside its images or its grid. It is converted as it is staged.
struct ExtraTensor {
  std::string name;
  std::vector<int64_t> shape;
  Payload payload;
  DType sent = DType::kFloat32;
  DType wanted = DType::kFloat32;

  int64_t count() const { return payload.size() / SizeOf(sent); }
};

struct ImageInputs {
  std::vector<ImageInput> images;  // one for each camera, in the rig's order
};

struct TensorFormat {
  DType depth_dtype = DType::kFloat32;
  bool depth_is_logits = false;
  DType feature_dtype = DType::kFloat32;
  Layout feature_layout = Layout::kChannelsLast;
};

struct TensorInputs {
  TensorFormat format;
  Payload depth;
  Payload features;
};

// The part of a model that an output comes from. An encoder's has a row for each camera. A head's
// may be made from its others by a later step.
enum class Origin : uint8_t { kPool, kJoin, kHead, kEncoder };

struct OutputOffer;

struct Output {
  Origin origin = Origin::kPool;
  TensorSpec spec;                     // for a packed grid, what it is packed from
  std::optional<Layout> layout;        // unknown for a head's
  const OutputOffer* offer = nullptr;  // the model's description of it, unless it is a grid
  std::optional<PackingJob> packing;
  int64_t offset = 0;  // in the reply

  // Its room in the reply.
  int64_t bytes() const { return packing ? PackedBufferBytes(*packing) : spec.bytes(); }
};

struct GridFormat {
  DType dtype = DType::kFloat32;  // these two are as it is pooled
  Layout layout = Layout::kChannelsFirst;
  std::optional<Packing> packing;
};

struct Frame {
  ModelHandle model;
  Rig rig;  // with ego motion folded in
  // Set if the encoder gets the cameras in another order than the request's. For each of the
  // request's cameras, it has the index in `rig`.
  std::vector<int> request_order;
  int missing_cameras = 0;  // that the model lists
  Projection projection;
  std::variant<TensorInputs, ImageInputs> inputs;
  std::shared_ptr<VideoTurn> video;  // set on a stream that has had video
  int channels = 0;                  // of the features
  std::vector<Output> outputs;
  std::vector<Warning> warnings;  // from validation
  std::optional<SharedBytes> shared_reply;
  std::vector<ExtraTensor> extras;

  bool joins_grids = false;  // its call asks for the joined grid, or for what the head makes of it
  bool keeps_history = false;
  bool history_only = false;  // it has no outputs
  bool key_frame = false;
  int64_t timestamp_ns = 0;
  Affine3 ego_to_world;
  std::optional<Affine3> grid_to_world;  // unset if the rig's place is not known

  // Gives the output its place in the reply.
  void AddOutput(Output output);
  // Once the projection and the channels are set.
  void AddGridOutput(const GridFormat& format = {});
  // Null if the client did not ask for it. A pool and a join each have one output.
  const Output* FindOutput(Origin origin, std::string_view name = "") const;

  // It must have one of this name.
  const ExtraTensor& extra(std::string_view name) const;
  bool runs_head() const { return FindOutput(Origin::kHead) != nullptr; }
  // The most cameras that a frame of its sequence can have.
  int most_cameras() const { return projection.shape.cameras + missing_cameras; }
  // The index in `rig` of one of the request's cameras.
  size_t IndexInRig(size_t index_in_request) const {
    return request_order.empty() ? index_in_request : request_order[index_in_request];
  }

  int64_t payload_bytes() const;  // as received
  int64_t reply_bytes() const;
};

}  // namespace bevserve

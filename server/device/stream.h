#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "kernels/boxes/decoding.h"
#include "kernels/class_map.h"
#include "kernels/depth_image.h"
#include "kernels/encoded_view.h"
#include "kernels/geometry/image.h"
#include "kernels/join.h"
#include "kernels/packing.h"
#include "kernels/views.h"

namespace bevserve {

// A point in a stream's work. It can be recorded again once its waits have been made or enqueued.
class Event {
 public:
  virtual ~Event() = default;

  // Polls before it sleeps, since a sleeping thread wakes late. For when a client is waiting.
  virtual absl::Status WaitEagerly() const = 0;
  virtual absl::Status Wait() const = 0;
  // Once both have been reached. The precision falls with the distance between them.
  virtual absl::StatusOr<double> SecondsAfter(const Event& earlier) const = 0;
};

// Which frustum points fall in which cell, in the back end's own form. It does not change once its
// first frame has succeeded, and must not outlive the stream that built it.
class BackendPlan {
 public:
  virtual ~BackendPlan() = default;
  virtual int64_t bytes() const = 0;

  std::vector<int64_t> points_per_camera;  // set by Planner::Finish()
};

// What a frame's kernels noticed, in pinned memory. It starts as zeros.
struct FrameFlags {
  PoolFlags pool;
  BoxReport boxes;
  // Whether each holds NaN or infinity.
  int32_t points = 0;
  int32_t extras = 0;
  int32_t depth = 0;
  int32_t features = 0;
  int32_t head_inputs = 0;
  int32_t scores = 0;        // that a class map is made from
  int32_t head_outputs = 0;  // that the client asked for
  // Whether the JPEG engines left an image as it was.
  int32_t image_unwritten = 0;
};

// Work that a device does in order. On a GPU each call only enqueues, and its arguments' memory
// must outlive the work. On the CPU each call does the work. Pointers are to the device's memory
// unless said otherwise, and the function of the same name in kernels/ says what a kernel does.
class Stream {
 public:
  virtual ~Stream() = default;

  virtual absl::Status Record(Event& event) = 0;
  // Later work on this stream starts after the event. The host does not wait.
  virtual absl::Status OrderAfter(const Event& event) = 0;
  virtual absl::Status Synchronise() = 0;

  // The host's side must be pinned.
  virtual absl::Status UploadAsync(std::byte* to, const std::byte* host, int64_t bytes) = 0;
  virtual absl::Status DownloadAsync(std::byte* host, const std::byte* from, int64_t bytes) = 0;
  virtual absl::Status CopyAsync(std::byte* to, const std::byte* from, int64_t bytes) = 0;
  virtual absl::Status ZeroAsync(std::byte* to, int64_t bytes) = 0;
  // Up to 2 KiB from any memory of the host's, which need not outlive the call.
  virtual absl::Status WriteAsync(std::byte* to, std::span<const std::byte> host) = 0;

  virtual absl::Status ResizeAsync(std::span<const SourceImage> images, ImageSize input,
                                   uint8_t* rgb, void* scratch) = 0;
  virtual absl::Status ResizeAndNormaliseAsync(std::span<const SourceImage> images, ImageSize input,
                                               const Normalisation& normalisation, void* out,
                                               void* scratch) = 0;
  virtual absl::Status EncodeColourAsync(const uint8_t* rgb, int cameras, ImageSize input,
                                         int stride, float* features) = 0;
  virtual absl::Status ExtractAsync(StridedView source, PlanarShape shape, Layout layout,
                                    void* out) = 0;
  virtual absl::Status SoftmaxAsync(DepthView logits, PlanarShape shape, float* out) = 0;
  virtual absl::Status FlagNonFiniteAsync(const void* data, DType dtype, int64_t count,
                                          int32_t* flag) = 0;
  // The inputs must be in a form that the plan's PoolKernel takes. Gather sets only `flags.pool`.
  virtual absl::Status PoolAsync(const BackendPlan& plan, const EncodedView& inputs, GridView grid,
                                 void* scratch, FrameFlags& flags) = 0;
  virtual absl::Status JoinGridsAsync(const JoinJob& job, PoolFlags* flags) = 0;
  // The CPU can take seconds over this, so it gives up if `progress` fails.
  virtual absl::Status DrawDepthAsync(const DepthImageJob& job, PointCloud cloud, void* images,
                                      void* scratch,
                                      absl::FunctionRef<absl::Status()> progress) = 0;
  virtual absl::Status ReduceScoresAsync(const ScoreReduction& reduction, const void* scores,
                                         uint8_t* result) = 0;
  virtual absl::Status DecodeBoxesAsync(const BoxDecoding& decoding, const BoxMaps& maps,
                                        Box* boxes, BoxReport* report, void* scratch) = 0;
  // `host` must be pinned.
  virtual absl::Status PackAsync(const PackingJob& job, const void* dense, void* scratch,
                                 std::byte* host) = 0;
};

}  // namespace bevserve

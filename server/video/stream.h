// The video of one stream. Packets are checked as they arrive, and wait in their camera's backlog.
// A frame that runs decodes all that came before its own, so no fate of a frame loses a packet.
#pragma once

#include <map>
#include <memory>
#include <set>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "absl/functional/function_ref.h"
#include "server/core/load_turn.h"
#include "server/core/request.h"
#include "server/video/camera_decoder.h"

namespace bevserve {

// Of one stream's backlog.
struct VideoLimits {
  static constexpr int kPackets = 1000;  // for each camera
  static constexpr int64_t kBytes = 64 * kMiB;
};

class VideoTurn;

// Thread-safe; hold it in a shared_ptr.
class VideoStream : public std::enable_shared_from_this<VideoStream> {
 public:
  VideoStream(std::shared_ptr<VideoDecoders> decoders, Sender sender)
      : decoders_(std::move(decoders)), sender_(std::move(sender)) {}

  // For each frame in order, with its inputs that are video, if any. One thread at a time.
  std::shared_ptr<VideoTurn> Receive(std::span<const InputTensor> packets);

 private:
  friend class VideoTurn;

  struct Camera {
    PacketChecker checker;    // for the thread that receives
    PendingPictures backlog;  // guarded by the stream's mutex
    CameraDecoder decoder;    // for the turn that is due
  };

  // Returns the format of the packet's picture, if it has one.
  absl::StatusOr<std::optional<VideoFormat>> AddPacket(const InputTensor& packet, Camera& camera,
                                                       int64_t frame);
  absl::Status AddToBacklog(Camera& camera, PendingPicture picture);
  // Drops the pictures before the last key frame that came with `frame` or earlier.
  void SkipToKeyFrame(Camera& camera, int64_t frame) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  const std::shared_ptr<VideoDecoders> decoders_;
  const Sender sender_;
  std::map<std::string, Camera> cameras_;  // only the thread that receives looks them up
  int64_t frames_ = 0;                     // likewise
  Mutex mutex_;
  std::set<int64_t> open_turns_ ABSL_GUARDED_BY(mutex_);
  int64_t backlog_bytes_ ABSL_GUARDED_BY(mutex_) = 0;
  std::optional<size_t> device_ ABSL_GUARDED_BY(mutex_);  // that has the decoders
};

// One frame's use of its stream's decoders.
class VideoTurn final : public LoadTurn {
 public:
  // Where one camera's picture is to go.
  struct Target {
    std::string_view camera;
    uint8_t* pixels = nullptr;  // on the device if is_on_device(), and otherwise on the host
  };

  VideoTurn(std::shared_ptr<VideoStream> stream, int64_t frame)
      : stream_(std::move(stream)), frame_(frame) {}
  ~VideoTurn() override { End(); }

  // Why the frame cannot have its pictures, as far as their headers show.
  const absl::Status& status() const { return status_; }
  // If that is OK, each camera that sent a packet has one.
  const VideoFormat& format(std::string_view camera) const { return Find(camera).format; }

  bool TryBegin(size_t device) override;
  void End() override;

  // These three are called in order, once the turn has begun.
  void OpenDecoders(Stream& stream);
  bool is_on_device(std::string_view camera) const;
  absl::Status Decode(std::span<const Target> targets, Stream& stream, cpu::ThreadPool& threads,
                      absl::FunctionRef<absl::Status()> note_progress);

 private:
  friend class VideoStream;

  struct Picture {
    VideoStream::Camera* camera = nullptr;
    VideoFormat format;
    PendingPictures taken;  // from the backlog, up to the frame's own
    absl::Status outcome;
  };

  const Picture& Find(std::string_view camera) const { return pictures_.find(camera)->second; }
  void EndOpening();
  void DecodeTogether(std::span<const Target* const> targets, Stream& stream,
                      absl::FunctionRef<absl::Status()> note_progress);

  const std::shared_ptr<VideoStream> stream_;
  const int64_t frame_;
  absl::Status status_;
  std::map<std::string, Picture, std::less<>> pictures_;
  size_t device_ = 0;
  bool is_opening_ = false;
};

}  // namespace bevserve

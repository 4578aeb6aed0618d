#include "server/video/stream.h"

#include <algorithm>
#include <utility>

#include "common/quote.h"
#include "kernels/limits.h"
#include "kernels/status_macros.h"
#include "server/core/failure.h"

namespace bevserve {
namespace {

// The first camera's error, which lists every camera that has one.
class VideoErrors {
 public:
  void Add(std::string_view camera, const absl::Status& error) {
    if (error.ok()) return;
    if (status_.ok()) {
      status_ = {error.code(), absl::StrCat("video of ", Quote(camera), ": ", error.message(),
                                            "; it needs a key frame")};
    }
    AskForKeyFrame(camera, status_);
  }

  const absl::Status& status() const { return status_; }

 private:
  absl::Status status_;
};

}  // namespace

std::shared_ptr<VideoTurn> VideoStream::Receive(std::span<const InputTensor> packets) {
  auto turn = std::make_shared<VideoTurn>(shared_from_this(), frames_++);
  {
    const MutexLock lock(mutex_);
    open_turns_.insert(turn->frame_);
  }
  if (!packets.empty()) turn->status_ = decoders_->CheckAvailable();
  if (!turn->status_.ok()) return turn;

  std::map<std::string, absl::StatusOr<std::optional<VideoFormat>>> last_of_camera;
  for (const InputTensor& packet : packets) {
    const std::string& name = packet.camera;
    if (name.size() > kMaxCameraNameBytes ||
        (!cameras_.contains(name) && cameras_.size() == kMaxCameras)) {
      turn->status_ =
          Invalid("video of ", Quote(name), ": a stream may have ", kMaxCameras,
                  " cameras in all, whose names have at most ", kMaxCameraNameBytes, " bytes");
      continue;
    }
    last_of_camera[name] = AddPacket(packet, cameras_[name], turn->frame_);
  }
  VideoErrors errors;
  for (const auto& [name, format] : last_of_camera) {
    errors.Add(name, format.status());
    if (!format.ok()) continue;
    if (const std::optional<VideoFormat>& found = *format) {
      turn->pictures_[name] = {&cameras_[name], *found};
    } else {
      turn->status_.Update(Invalid("video of ", Quote(name), ": its last packet has no picture"));
    }
  }
  if (!errors.status().ok()) turn->status_ = errors.status();
  return turn;
}

absl::StatusOr<std::optional<VideoFormat>> VideoStream::AddPacket(const InputTensor& packet,
                                                                  Camera& camera, int64_t frame) {
  const auto lose = [&](const absl::Status& why) {
    absl::Status error = AtPacket(packet.packet_index, why);
    camera.checker.Break(error);
    return error;
  };
  if (packet.shared && packet.shared->on_gpu) return lose(Invalid("it cannot be in GPU memory"));
  if (packet.bytes() > VideoLimits::kBytes)
    return lose(Invalid("it has ", packet.bytes(), " bytes; the limit is ", VideoLimits::kBytes));
  // A copy, which a client cannot change in shared memory once it has been checked.
  const std::string bytes(packet.payload().data);
  const VideoCodec codec =
      packet.encoding == Encoding::kH264 ? VideoCodec::kH264 : VideoCodec::kH265;
  BEV_ASSIGN_OR_RETURN(std::optional<CodedPicture> picture,
                       camera.checker.Check(codec, packet.packet_index, bytes));
  if (!picture) return std::nullopt;
  const VideoFormat format = picture->format;
  const absl::Status added =
      AddToBacklog(camera, {*std::move(picture), packet.packet_index, frame});
  if (!added.ok()) return lose(added);
  return format;
}

absl::Status VideoStream::AddToBacklog(Camera& camera, PendingPicture picture) {
  const int64_t bytes = std::ssize(picture.coded.data);
  const MutexLock lock(mutex_);
  PendingPicture& added = camera.backlog.emplace_back(std::move(picture));
  SkipToKeyFrame(camera, *open_turns_.begin());
  const bool fits = std::ssize(camera.backlog) <= VideoLimits::kPackets &&
                    backlog_bytes_ + bytes <= VideoLimits::kBytes;
  std::optional<Budget::Charge> charge =
      fits ? decoders_->backlog().TryCharge(sender_, bytes) : std::nullopt;
  if (charge) {
    added.charge = *std::move(charge);
    backlog_bytes_ += bytes;
    return absl::OkStatus();
  }
  camera.backlog.pop_back();
  if (fits) return absl::ResourceExhaustedError("undecoded packets fill the server's --queue-mib");
  return absl::ResourceExhaustedError(
      absl::StrCat("a stream may hold ", VideoLimits::kPackets, " undecoded packets a camera, and ",
                   VideoLimits::kBytes / kMiB, " MiB of them in all"));
}

void VideoStream::SkipToKeyFrame(Camera& camera, int64_t frame) {
  size_t skipped = 0;
  for (size_t i = 0; i < camera.backlog.size() && camera.backlog[i].frame <= frame; ++i) {
    if (camera.backlog[i].coded.is_key) skipped = i;
  }
  for (; skipped > 0; --skipped) {
    backlog_bytes_ -= camera.backlog.front().charge.amount();
    camera.backlog.pop_front();
  }
}

bool VideoTurn::TryBegin(size_t device) {
  VideoStream& stream = *stream_;
  const MutexLock lock(stream.mutex_);
  if (*stream.open_turns_.begin() != frame_ || stream.device_.value_or(device) != device)
    return false;
  bool must_open = false;
  for (const auto& [name, picture] : pictures_) {
    VideoStream::Camera& camera = *picture.camera;
    stream.SkipToKeyFrame(camera, frame_);
    must_open |= camera.decoder.must_open_for(camera.backlog.front().coded);
  }
  if (must_open && !is_opening_ && !stream.decoders_->TryBeginOpening()) return false;
  is_opening_ = must_open;
  stream.device_ = device_ = device;
  return true;
}

void VideoTurn::EndOpening() {
  if (std::exchange(is_opening_, false)) stream_->decoders_->EndOpening();
}

void VideoTurn::End() {
  EndOpening();
  for (auto& [name, picture] : pictures_) picture.taken.clear();
  const MutexLock lock(stream_->mutex_);
  stream_->open_turns_.erase(frame_);
}

void VideoTurn::OpenDecoders(Stream& stream) {
  VideoStream& video = *stream_;
  for (auto& [name, picture] : pictures_) {
    {
      const MutexLock lock(video.mutex_);
      PendingPictures& backlog = picture.camera->backlog;
      for (; !backlog.empty() && backlog.front().frame <= frame_; backlog.pop_front()) {
        video.backlog_bytes_ -= backlog.front().charge.amount();
        picture.taken.push_back(std::move(backlog.front()));
      }
    }
    picture.camera->decoder.Open(picture.taken.front(), *video.decoders_, device_, video.sender_,
                                 stream);
  }
  EndOpening();
}

bool VideoTurn::is_on_device(std::string_view camera) const {
  return Find(camera).camera->decoder.is_on_device();
}

absl::Status VideoTurn::Decode(std::span<const Target> targets, Stream& stream,
                               cpu::ThreadPool& threads,
                               absl::FunctionRef<absl::Status()> note_progress) {
  // A device's decoders work at once for one thread, which spares waking others.
  std::vector<std::vector<const Target*>> groups;
  std::vector<const Target*> on_device;
  for (const Target& target : targets)
    (is_on_device(target.camera) ? on_device : groups.emplace_back()).push_back(&target);
  if (!on_device.empty()) groups.push_back(std::move(on_device));
  threads.ParallelFor(std::ssize(groups),
                      [&](int64_t i) { DecodeTogether(groups[i], stream, note_progress); });
  BEV_RETURN_IF_ERROR(note_progress());
  VideoErrors errors;
  for (const auto& [name, picture] : pictures_) errors.Add(name, picture.outcome);
  return errors.status();
}

void VideoTurn::DecodeTogether(std::span<const Target* const> targets, Stream& stream,
                               absl::FunctionRef<absl::Status()> note_progress) {
  for (bool has_more = true; has_more && note_progress().ok();) {
    std::vector<std::pair<Picture*, uint8_t*>> started;
    for (const Target* target : targets) {
      Picture& picture = pictures_.find(target->camera)->second;
      if (picture.taken.empty() || !picture.outcome.ok()) continue;
      picture.outcome = picture.camera->decoder.Start(picture.taken.front());
      if (picture.outcome.ok())
        started.emplace_back(&picture, picture.taken.size() == 1 ? target->pixels : nullptr);
    }
    for (const auto& [picture, pixels] : started) {
      picture->outcome = picture->camera->decoder.Finish(picture->taken.front(), {pixels, stream});
      picture->taken.pop_front();
    }
    has_more = !started.empty();
  }
}

}  // namespace bevserve

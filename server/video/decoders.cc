#include "server/video/decoders.h"

#include <utility>

#include "kernels/status_macros.h"
#include "server/video/nvdec.h"
#include "server/video/software.h"

namespace bevserve {
namespace {

absl::StatusOr<std::shared_ptr<DecoderPool>> MakeDecoderPool(
    absl::StatusOr<std::unique_ptr<VideoEngine>> engine, const VideoOptions& options) {
  BEV_RETURN_IF_ERROR(engine.status());
  const int64_t bytes =
      options.decoder_bytes > 0 ? options.decoder_bytes : (*engine)->default_budget();
  return std::make_shared<DecoderPool>(*std::move(engine), bytes);
}

}  // namespace

VideoDecoders::VideoDecoders(const Backends& backends, const VideoOptions& options,
                             int64_t backlog_bytes)
    : software_(MakeDecoderPool(OpenLibavcodec(options.plugin_folder), options)),
      backlog_(backlog_bytes) {
  for (const std::unique_ptr<Backend>& backend : backends) {
    hardware_.push_back(options.use_hardware ? MakeDecoderPool(OpenNvdec(*backend), options)
                                             : absl::NotFoundError("--video-decoder is cpu"));
  }
}

absl::Status VideoDecoders::WithoutSoftware(const absl::Status& hardware) const {
  return absl::UnimplementedError(
      absl::StrCat(hardware.message(), ", and ", software_.status().message()));
}

std::string VideoDecoders::Describe(size_t device) const {
  const absl::Status& hardware = hardware_[device].status();
  if (hardware.ok()) return "video is decoded by NVDEC";
  return software_.ok()
             ? absl::StrCat("video is decoded by libavcodec, since ", hardware.message())
             : absl::StrCat("video is refused, since ", WithoutSoftware(hardware).message());
}

absl::Status VideoDecoders::CheckAvailable() const {
  for (const PoolOrWhyNot& hardware : hardware_) {
    if (!hardware.ok() && !software_.ok())
      return Within("this server cannot decode video: ", WithoutSoftware(hardware.status()));
  }
  return absl::OkStatus();
}

absl::StatusOr<DecoderPool*> VideoDecoders::PoolFor(size_t device, const DecoderKind& kind) const {
  const PoolOrWhyNot& hardware = hardware_[device];
  const absl::Status fits = hardware.ok() ? (*hardware)->engine().Check(kind) : hardware.status();
  if (fits.ok()) return hardware->get();
  if (software_.ok()) return software_->get();
  return WithoutSoftware(fits);
}

std::vector<DecoderPool*> VideoDecoders::pools() const {
  std::vector<DecoderPool*> all;
  for (const PoolOrWhyNot& pool : hardware_) {
    if (pool.ok()) all.push_back(pool->get());
  }
  if (software_.ok()) all.push_back(software_->get());
  return all;
}

void VideoDecoders::Trim() const {
  for (DecoderPool* pool : pools()) pool->Trim();
}

std::vector<DecoderPool::Stats> VideoDecoders::stats() const {
  std::vector<DecoderPool::Stats> all;
  for (const DecoderPool* pool : pools()) all.push_back(pool->stats());
  return all;
}

}  // namespace bevserve

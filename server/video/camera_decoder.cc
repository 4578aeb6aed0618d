#include "server/video/camera_decoder.h"

#include "kernels/status_macros.h"

namespace bevserve {

void CameraDecoder::Open(const PendingPicture& first, const VideoDecoders& decoders, size_t device,
                         const Sender& sender, Stream& stream) {
  if (!must_open_for(first.coded)) return;
  lease_.reset();
  next_serial_.reset();
  failure_ = AtPacket(first.index, [&]() -> absl::Status {
    BEV_ASSIGN_OR_RETURN(DecoderPool * pool, decoders.PoolFor(device, first.coded.format.decoder));
    BEV_ASSIGN_OR_RETURN(lease_, pool->Take(first.coded, sender, stream));
    return absl::OkStatus();
  }());
}

absl::Status CameraDecoder::Start(const PendingPicture& picture) {
  if (std::exchange(next_serial_, std::nullopt) != picture.coded.serial) {
    if (!lease_ || !picture.coded.is_key) {
      return failure_.ok() ? absl::FailedPreconditionError("an earlier packet was not decoded")
                           : failure_;
    }
    lease_->decoder().Restart();
  }
  return failure_ = AtPacket(picture.index, lease_->decoder().Start(picture.coded));
}

absl::Status CameraDecoder::Finish(const PendingPicture& picture, Nv12Target target) {
  failure_ = AtPacket(picture.index, lease_->decoder().Finish(picture.coded, target));
  if (failure_.ok()) next_serial_ = picture.coded.serial + 1;
  return failure_;
}

}  // namespace bevserve

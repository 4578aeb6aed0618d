#pragma once

#include <deque>
#include <memory>

#include "server/video/decoders.h"

namespace bevserve {

// A picture that waits to be decoded.
struct PendingPicture {
  CodedPicture coded;
  int64_t index = 0;  // of its packet
  int64_t frame = 0;  // that brought it, counted on its stream
  Budget::Charge charge;
};

using PendingPictures = std::deque<PendingPicture>;

// Decodes one camera's pictures, and gives none that builds on one which it has not decoded whole.
// Not thread-safe.
class CameraDecoder {
 public:
  bool must_open_for(const CodedPicture& first) const {
    return first.is_key && (!lease_ || lease_->kind() != first.format.decoder);
  }
  bool is_on_device() const { return lease_ && lease_->is_on_device(); }

  // Gets a decoder for the next picture if need be. Any failure is for Start() to report.
  void Open(const PendingPicture& first, const VideoDecoders& decoders, size_t device,
            const Sender& sender, Stream& stream);
  absl::Status Start(const PendingPicture& picture);
  absl::Status Finish(const PendingPicture& picture, Nv12Target target);

 private:
  std::unique_ptr<DecoderPool::Lease> lease_;
  std::optional<int64_t> next_serial_;  // unset if the decoder must restart
  absl::Status failure_;                // the latest, which lasts until a key frame
};

}  // namespace bevserve

#pragma once

#include <deque>
#include <memory>

#include "absl/functional/function_ref.h"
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
// Each call takes the pictures since the last, of which only the first may be a key frame. Not
// thread-safe.
class CameraDecoder {
 public:
  bool must_open_for(const CodedPicture& first) const {
    return first.is_key && (!lease_ || lease_->kind() != first.format.decoder);
  }
  bool is_on_device() const { return lease_ && lease_->is_on_device(); }

  // Gets a decoder if need be. Any failure is for Decode() to report.
  void Open(const PendingPicture& first, const VideoDecoders& decoders, size_t device,
            const Sender& sender, Stream& stream);
  // The last picture goes to `target`.
  absl::Status Decode(const PendingPictures& pictures, Nv12Target target,
                      absl::FunctionRef<absl::Status()> note_progress);

 private:
  std::unique_ptr<DecoderPool::Lease> lease_;
  std::optional<int64_t> next_serial_;  // unset if the decoder must restart
  absl::Status failure_;                // the latest, which lasts until a key frame
};

}  // namespace bevserve

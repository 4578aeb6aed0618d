#include "server/video/decoder_pool.h"

#include <algorithm>
#include <utility>

#include "kernels/status_macros.h"
#include "server/core/size_class.h"

namespace bevserve {
namespace {

// Long enough for a rig to reconnect, or for a replay to open its next log.
constexpr std::chrono::minutes kDecoderIdleLimit{5};

}  // namespace

DecoderPool::Lease::Lease(std::shared_ptr<DecoderPool> pool, DecoderKind kind,
                          std::unique_ptr<VideoDecoder> decoder, Budget::Charge charge)
    : pool_(std::move(pool)),
      kind_(kind),
      decoder_(std::move(decoder)),
      charge_(std::move(charge)) {
  const MutexLock lock(pool_->mutex_);
  ++pool_->in_use_;
}

DecoderPool::Lease::~Lease() {
  const MutexLock lock(pool_->mutex_);
  --pool_->in_use_;
  charge_.Release();
  pool_->idle_.push_front({kind_, std::move(decoder_), std::chrono::steady_clock::now()});
}

absl::StatusOr<std::unique_ptr<DecoderPool::Lease>> DecoderPool::Take(const CodedPicture& key_frame,
                                                                      const Sender& sender,
                                                                      Stream& stream) {
  const DecoderKind& kind = key_frame.format.decoder;
  const int64_t bytes = engine_->DecoderBytes(kind);
  std::optional<Budget::Charge> charge = budget_.TryCharge(sender, bytes);
  if (!charge) {
    return absl::ResourceExhaustedError(
        absl::StrCat("there is no room for its decoder of ", bytes / kMiB + 1,
                     " MiB: the server's --video-mib, or this client's share of it, is full at ",
                     budget_.used() / kMiB, " MiB in all"));
  }
  std::unique_ptr<VideoDecoder> decoder = TakeIdle(kind);
  if (!decoder) {
    BEV_ASSIGN_OR_RETURN(decoder, engine_->Open(key_frame, stream));
    const MutexLock lock(mutex_);
    ++opened_;
  }
  return std::make_unique<Lease>(shared_from_this(), kind, std::move(decoder), *std::move(charge));
}

std::unique_ptr<VideoDecoder> DecoderPool::TakeIdle(const DecoderKind& kind) {
  std::list<Idle> taken;  // what is left in it is closed once the lock is free
  const MutexLock lock(mutex_);
  if (const auto found = std::ranges::find(idle_, kind, &Idle::kind); found != idle_.end()) {
    taken.splice(taken.end(), idle_, found);
    return std::move(taken.front().decoder);
  }
  int64_t room = limit_bytes_ - budget_.used();
  const auto first_too_many = std::ranges::find_if(
      idle_, [&](const Idle& idle) { return (room -= engine_->DecoderBytes(idle.kind)) < 0; });
  taken.splice(taken.end(), idle_, first_too_many, idle_.end());
  return nullptr;
}

void DecoderPool::Trim() {
  std::unique_ptr<VideoDecoder> closed;  // once the lock is free
  const MutexLock lock(mutex_);
  if (idle_.empty() || std::chrono::steady_clock::now() - idle_.back().since < kDecoderIdleLimit)
    return;
  closed = std::move(idle_.back().decoder);
  idle_.pop_back();
}

DecoderPool::Stats DecoderPool::stats() const {
  const MutexLock lock(mutex_);
  return {engine_->is_on_device(), in_use_,     std::ssize(idle_), opened_,
          budget_.used(),          limit_bytes_};
}

}  // namespace bevserve

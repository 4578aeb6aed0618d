#pragma once

#include <chrono>
#include <cstdint>
#include <list>
#include <memory>

#include "server/core/budget.h"
#include "server/core/mutex.h"
#include "server/video/decoder.h"

namespace bevserve {

// One engine's decoders, under a budget. They are slow to make, so one that a camera has finished
// with waits for the next camera of its kind. Thread-safe; hold it in a shared_ptr.
class DecoderPool : public std::enable_shared_from_this<DecoderPool> {
 public:
  struct Stats {
    bool is_on_device = false;
    int64_t in_use = 0;
    int64_t idle = 0;
    int64_t opened = 0;  // ever
    int64_t bytes = 0;   // of those in use
    int64_t limit_bytes = 0;
  };

  // Gives its decoder back when destroyed, which is quick.
  class Lease {
   public:
    Lease(std::shared_ptr<DecoderPool> pool, DecoderKind kind,
          std::unique_ptr<VideoDecoder> decoder, Budget::Charge charge);
    Lease(const Lease&) = delete;
    Lease& operator=(const Lease&) = delete;
    ~Lease();

    VideoDecoder& decoder() const { return *decoder_; }
    const DecoderKind& kind() const { return kind_; }
    bool is_on_device() const { return pool_->engine().is_on_device(); }

   private:
    const std::shared_ptr<DecoderPool> pool_;
    const DecoderKind kind_;
    std::unique_ptr<VideoDecoder> decoder_;
    Budget::Charge charge_;
  };

  DecoderPool(std::unique_ptr<VideoEngine> engine, int64_t limit_bytes)
      : engine_(std::move(engine)), limit_bytes_(limit_bytes), budget_(limit_bytes) {}

  // For the kind of `key_frame`. The decoder must be restarted before it is used.
  absl::StatusOr<std::unique_ptr<Lease>> Take(const CodedPicture& key_frame, const Sender& sender,
                                              Stream& stream);
  // Closes one decoder that has been idle for long, if there is any.
  void Trim();

  const VideoEngine& engine() const { return *engine_; }
  Stats stats() const;

 private:
  struct Idle {
    DecoderKind kind;
    std::unique_ptr<VideoDecoder> decoder;
    std::chrono::steady_clock::time_point since;
  };

  // Null if there is none. Idle decoders of other kinds then make way for a new one.
  std::unique_ptr<VideoDecoder> TakeIdle(const DecoderKind& kind);

  const std::unique_ptr<VideoEngine> engine_;
  const int64_t limit_bytes_;
  Budget budget_;  // of the decoders in use
  mutable Mutex mutex_;
  std::list<Idle> idle_ ABSL_GUARDED_BY(mutex_);  // the newest first
  int64_t in_use_ ABSL_GUARDED_BY(mutex_) = 0;
  int64_t opened_ ABSL_GUARDED_BY(mutex_) = 0;
};

}  // namespace bevserve

#pragma once

#include <atomic>
#include <filesystem>
#include <memory>
#include <string>
#include <vector>

#include "server/device/backend.h"
#include "server/video/decoder_pool.h"

namespace bevserve {

struct VideoOptions {
  bool use_hardware = true;
  std::filesystem::path plugin_folder;
  int64_t decoder_bytes = 0;  // for each engine; 0 is the engine's own default
};

// What all of a server's video streams share. Thread-safe.
class VideoDecoders {
 public:
  // `backlog_bytes` is for the packets that all streams hold undecoded.
  VideoDecoders(const Backends& backends, const VideoOptions& options, int64_t backlog_bytes);

  // For the log: what decodes for this device, and why anything else does not.
  std::string Describe(size_t device) const;
  // UNIMPLEMENTED unless every device has a way to decode.
  absl::Status CheckAvailable() const;

  // The device's own, if it can decode this kind, or else the host's.
  absl::StatusOr<DecoderPool*> PoolFor(size_t device, const DecoderKind& kind) const;
  Budget& backlog() { return backlog_; }

  // The driver makes one decoder at a time. So only one stream's frame may leave the queue to open
  // decoders, or a few new rigs would hold every slot.
  bool TryBeginOpening() { return !is_opening_.exchange(true); }
  void EndOpening() { is_opening_ = false; }

  void Trim() const;
  std::vector<DecoderPool::Stats> stats() const;

 private:
  using PoolOrWhyNot = absl::StatusOr<std::shared_ptr<DecoderPool>>;

  absl::Status WithoutSoftware(const absl::Status& hardware) const;
  std::vector<DecoderPool*> pools() const;

  std::vector<PoolOrWhyNot> hardware_;  // for each device
  PoolOrWhyNot software_;
  Budget backlog_;
  std::atomic<bool> is_opening_ = false;
};

}  // namespace bevserve

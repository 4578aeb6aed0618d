#pragma once

#include <cstdint>
#include <vector>

#include "absl/status/statusor.h"
#include "bevserve/v1/frame.pb.h"

namespace bevserve::cli {

// A sample's video files, played over and over. Copies share the payloads.
class VideoLoop {
 public:
  // Takes the files out of the inputs that LoadSample() gave.
  static absl::StatusOr<VideoLoop> TakeFrom(v1::Frame& sample);

  bool empty() const { return cameras_.empty(); }

  // How many pictures the first camera has from its first key frame to its second.
  int64_t key_interval() const;

  // Adds each camera's packet number `index`, counted from the start of the first round.
  void AddPackets(int64_t index, v1::Frame& frame) const;

 private:
  std::vector<std::vector<v1::Tensor>> cameras_;  // each starts with a key frame
};

}  // namespace bevserve::cli

#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "server/video/headers/header_reader.h"

namespace bevserve {

// One picture that a decoder may be given: its slices, and any parameter sets that it needs.
struct CodedPicture {
  std::string data;
  VideoFormat format;
  bool is_key = false;
  int64_t serial = 0;  // one more than the picture before, unless anything was lost in between
};

// Says which packet an error is about.
absl::Status AtPacket(int64_t index, const absl::Status& status);

// Checks one camera's packets as they arrive, so that a decoder sees only pictures whose references
// it has. Not thread-safe.
class PacketChecker {
 public:
  // There is no picture in a packet of only parameter sets. After an error, every packet gets that
  // error until a key frame.
  absl::StatusOr<std::optional<CodedPicture>> Check(VideoCodec codec, int64_t index,
                                                    std::string_view packet);

  // For a packet that is lost for some other reason.
  void Break(absl::Status why);

 private:
  absl::StatusOr<std::optional<CodedPicture>> Read(std::string_view packet);
  absl::Status KeepParameterSet(const NalUnit& unit);
  absl::Status AddSlice(const NalUnit& unit, std::optional<CodedPicture>& picture);

  VideoCodec codec_ = VideoCodec::kH264;
  std::unique_ptr<HeaderReader> headers_;
  std::map<std::pair<NalUnit::Kind, int>, std::string> parameter_sets_;  // by their ids
  bool parameter_sets_changed_ = false;                                  // since the last picture
  std::optional<int64_t> last_index_;
  int64_t serial_ = 0;
  VideoFormat format_;  // of the last key frame
  absl::Status broken_;
};

}  // namespace bevserve

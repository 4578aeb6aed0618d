#include "server/steps/history/keys.h"

#include <format>

#include "kernels/detail/join/job.h"
#include "server/model/yaml_values.h"

namespace bevserve {
namespace {

// A client keeps this many frames. They hold a whole nuScenes scene, of about 40 key frames.
constexpr int kUsualRebuildFrames = 48;
constexpr int kMostRebuildFrames = 4096;

absl::StatusOr<int> ParseFrames(const YAML::Node& node) {
  BEV_ASSIGN_OR_RETURN(const int frames, ParseInteger(node));
  if (frames >= 0 && frames < kMaxJoinedGrids) return frames;
  return Invalid(frames, " is not between 0 and ", kMaxJoinedGrids - 1);
}

absl::StatusOr<double> ParseSeconds(const YAML::Node& node) {
  BEV_ASSIGN_OR_RETURN(const double seconds, ParseNumber(node));
  if (seconds >= 1e-3 && seconds <= 3600) return seconds;
  return Invalid(seconds, " is not between 0.001 and 3600 seconds");
}

absl::StatusOr<HistorySettings> ParseHistory(const YAML::Node& node, bool has_memory) {
  BEV_ASSIGN_OR_RETURN(
      const Mapping entry,
      Mapping::Read(node, {"frames", "spacing_seconds", "align", "order", "missing",
                           "max_gap_seconds", "key_frame_step", "rebuild_frames"}));
  HistorySettings s{.rebuild_frames = has_memory ? kUsualRebuildFrames : 0};
  std::optional<double> max_gap;
  const auto parse_spacing = [](const YAML::Node& value) {
    return value.IsNull() ? 0.0 : ParseSeconds(value);
  };
  const auto parse_step = [](const YAML::Node& value) {
    return ParseCount(value, kMaxJoinedGrids);
  };
  const auto parse_rebuild = [](const YAML::Node& value) {
    return ParseCount(value, kMostRebuildFrames);
  };
  for (const absl::Status& status : {
           entry.Take("frames", ParseFrames, s.frames, /*required=*/true),
           entry.Take("spacing_seconds", parse_spacing, s.spacing_seconds),
           entry.Take("key_frame_step", parse_step, s.key_frame_step),
           entry.Take("align", Either("pool", Alignment::kPool, "warp", Alignment::kWarp), s.align),
           entry.Take("order", Either("newest_first", true, "oldest_first", false), s.newest_first),
           entry.Take("missing", Either("current", true, "zeros", false), s.missing_is_current),
           entry.Take("max_gap_seconds", ParseSeconds, max_gap),
           entry.Take("rebuild_frames", parse_rebuild, s.rebuild_frames),
       }) {
    BEV_RETURN_IF_ERROR(status);
  }
  if (max_gap && s.spacing_seconds > 0)
    return Invalid("max_gap_seconds: it is for consecutive frames, and these have spacing_seconds");
  if (s.key_frame_step > 1 && s.spacing_seconds == 0)
    return Invalid("key_frame_step: it needs spacing_seconds");
  if (s.has_memory() && !has_memory)
    return Invalid("rebuild_frames: it is for a head with an input `from: earlier`");
  s.spacing_is_stated = entry.Has("spacing_seconds");
  s.max_gap_seconds = max_gap.value_or(s.max_gap_seconds);
  return s;
}

std::string CanonicalText(const HistorySettings& s) {
  return std::format("{} {} {} {} {} {}{}{}", s.frames, s.spacing_seconds,
                     s.align == Alignment::kPool ? "pool" : "warp",
                     s.newest_first ? "newest_first" : "oldest_first",
                     s.missing_is_current ? "current" : "zeros", s.max_gap_seconds,
                     s.key_frame_step == 1 ? "" : std::format(" step {}", s.key_frame_step),
                     s.has_memory() ? std::format(" rebuild {}", s.rebuild_frames) : "");
}

}  // namespace

absl::StatusOr<std::string> ReadHistory(const YAML::Node& value,
                                        const std::filesystem::path& /*folder*/,
                                        ModelSettings& settings) {
  const bool has_memory = settings.head && settings.head->takes(InputSource::kEarlier);
  BEV_ASSIGN_OR_RETURN(const HistorySettings history, ParseHistory(value, has_memory));
  settings.history = history;
  return absl::StrCat("history ", CanonicalText(history), "\n");
}

}  // namespace bevserve

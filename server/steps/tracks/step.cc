#include "server/steps/tracks/step.h"

#include <array>
#include <format>
#include <map>

#include "server/model/networks.h"
#include "server/model/yaml_values.h"
#include "server/steps/boxes/step.h"
#include "server/steps/tracks/tracker.h"

namespace bevserve {
namespace {

constexpr const char* kTracksName = "tracks";

// CenterPoint's, for nuScenes' classes. Any other has StreamPETR's one gate.
constexpr auto kUsualGates =
    std::to_array<std::pair<std::string_view, double>>({{"car", 4},
                                                        {"truck", 4},
                                                        {"bus", 5.5},
                                                        {"trailer", 3},
                                                        {"bicycle", 3},
                                                        {"motorcycle", 13},
                                                        {"pedestrian", 1}});
constexpr double kOtherGate = 2.5;

struct TrackKeys {
  TrackRules rules;  // without its gates, which need the classes
  std::optional<double> gate_for_all;
  std::map<std::string, double> gates;
};

absl::StatusOr<double> ParseGate(const YAML::Node& node) {
  return node.IsNull() ? 0.0 : ParseNumberBetween(node, 0.01, 1000);
}

absl::StatusOr<TrackKeys> WithGates(TrackKeys keys, const YAML::Node& node) {
  if (!node.IsMap()) {
    BEV_ASSIGN_OR_RETURN(keys.gate_for_all, ParseNumberBetween(node, 0.01, 1000));
    return keys;
  }
  for (const auto& entry : node) {
    BEV_ASSIGN_OR_RETURN(const std::string name, ParseText(entry.first));
    BEV_ASSIGN_OR_RETURN(const double gate,
                         Within(Printable(name) + ": ", ParseGate(entry.second)));
    if (!keys.gates.emplace(name, gate).second) return Invalid(Quote(name), " is given twice");
  }
  return keys;
}

absl::StatusOr<TrackKeys> ParseTrackKeys(const YAML::Node& node) {
  TrackKeys keys;
  if (node.IsNull()) return keys;
  BEV_ASSIGN_OR_RETURN(const Mapping entry,
                       Mapping::Read(node, {"gates", "min_score", "max_age_seconds"}));
  const auto between = [](double low, double high) {
    return [=](const YAML::Node& value) { return ParseNumberBetween(value, low, high); };
  };
  BEV_RETURN_IF_ERROR(
      entry.Take("gates", [&](const YAML::Node& value) { return WithGates(keys, value); }, keys));
  BEV_RETURN_IF_ERROR(entry.Take("min_score", between(0, 1), keys.rules.min_score));
  BEV_RETURN_IF_ERROR(
      entry.Take("max_age_seconds", between(0.01, 3600), keys.rules.max_age_seconds));
  return keys;
}

absl::StatusOr<TrackRules> RulesFor(const TrackKeys& keys,
                                    const std::vector<std::string>& classes) {
  for (const auto& [name, gate] : keys.gates) {
    if (std::ranges::count(classes, name) == 0)
      return Invalid("gates: ", Quote(name), " is not among the classes, ",
                     Printable(absl::StrJoin(classes, ", ")));
  }
  TrackRules rules = keys.rules;
  for (const std::string& name : classes) {
    const auto* usual = std::ranges::find(kUsualGates, absl::AsciiStrToLower(name),
                                          [](const auto& entry) { return entry.first; });
    const double gate =
        keys.gate_for_all.value_or(usual == kUsualGates.end() ? kOtherGate : usual->second);
    rules.gates.push_back(keys.gates.contains(name) ? keys.gates.at(name) : gate);
  }
  return rules;
}

struct FrameTracks : StepData {
  Tracker* tracker = nullptr;
};

// The host tracks the boxes once they are in the reply, and writes the ids beside them.
PlacedOutput SetUpTracks(ProgramBuilder& program, const TrackRules& rules,
                         const PlacedOutput& boxes, const Output& output) {
  const auto most_boxes = static_cast<int>(output.spec.shape[0]);
  auto& state = program.data().Get<FrameTracks>();
  program.AwaitTurn([&state, &rules, most_boxes](const TurnContext& turn) {
    state.tracker =
        &turn.states.Get<Tracker>(rules, most_boxes, turn.frame.model->hash, turn.states.ids());
    return state.tracker->Admit(turn);
  });
  const Buffer rows{Buffer::Space::kReply,
                    program.frame().FindOutput(Origin::kHead, kBoxesName)->offset};
  const Buffer ids{Buffer::Space::kReply, output.offset};
  program.AddCommit(
      [&state, rows, ids, count = boxes.rows](const FrameContext& done, FrameResult& result) {
        // A client's shared memory need not be aligned.
        std::vector<Box> found(*done.memory.At<int32_t>(count));
        std::vector<int64_t> matched(found.size());
        std::ranges::copy_n(done.memory.At(rows), std::ssize(found) * sizeof(Box),
                            std::as_writable_bytes(std::span(found)).begin());
        state.tracker->Update(done.frame, found, matched, result);
        std::ranges::copy(std::as_bytes(std::span(matched)), done.memory.At(ids));
      });
  return {ids, boxes.rows};
}

absl::Status AttachTracks(const TrackKeys& keys, HeadNetwork& head) {
  const auto boxes = std::ranges::find_if(head.offers, [](const OutputOffer& offer) {
    return offer.rows_vary && offer.spec.name == kBoxesName;
  });
  if (boxes == head.offers.end()) return Invalid("they need `boxes`");
  BEV_ASSIGN_OR_RETURN(const TrackRules rules, RulesFor(keys, boxes->classes));
  const size_t index = boxes - head.offers.begin();
  head.offers.push_back(
      {.spec = {kTracksName, kBevInt64, {boxes->spec.shape[0]}},
       .rows_vary = true,
       .made_from = {index},
       .is_stateful = true,
       .is_made_in_reply = true,
       .set_up = [rules, index](ProgramBuilder& program, auto offers, const Output* output) {
         return SetUpTracks(program, rules, offers[index], *output);
       }});
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<std::string> ReadTracks(const YAML::Node& value,
                                       const std::filesystem::path& /*folder*/,
                                       ModelSettings& settings) {
  BEV_ASSIGN_OR_RETURN(const TrackKeys keys, ParseTrackKeys(value));
  settings.after_head.push_back(
      {kTracksName, [keys](const Model& /*model*/, const SampleOutputs& /*sample*/,
                           HeadNetwork& head) { return AttachTracks(keys, head); }});
  return std::format("tracks score {} age {} gate {} {}\n", keys.rules.min_score,
                     keys.rules.max_age_seconds, keys.gate_for_all.value_or(0),
                     absl::StrJoin(keys.gates, "\t", absl::PairFormatter(" ")));
}

}  // namespace bevserve

#pragma once

#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "kernels/detail/boxes/decoding.h"
#include "kernels/detail/proposals/job.h"
#include "server/steps/output_ranges.h"

namespace bevserve {

// A model's `boxes`.
struct BoxSettings {
  std::vector<std::string> classes;  // of all the tasks, in order
  BoxDecoding decoding;              // without the maps' size and axes, which the head gives
  bool heatmap_is_stated = false;
  OutputRanges ranges;  // that the maps cover
};

// A model's `boxes`, if they have `from`.
struct ProposalSettings {
  std::string from;
  std::vector<std::string> classes;
  ProposalRules rules;
};

bool AreFromProposals(const YAML::Node& node);
absl::StatusOr<BoxSettings> ParseBoxes(const YAML::Node& node);
absl::StatusOr<ProposalSettings> ParseProposals(const YAML::Node& node);

// Their part of the model's hash. It must never change for existing settings.
std::string CanonicalText(const BoxSettings& settings);
std::string CanonicalText(const ProposalSettings& settings);

}  // namespace bevserve

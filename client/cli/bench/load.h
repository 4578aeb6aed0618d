#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "client/cli/bench/video_loop.h"
#include "client/cli/commands.h"
#include "client/cli/request.h"

namespace bevserve::cli {

// What the calls that were due after the warm-up came to. Times are in seconds.
struct LoadResult {
  double seconds = 0;
  int64_t completed = 0;  // successes that arrived in that time, whenever they were due
  // At a fixed rate a call's latency runs from when it was due, so falling behind is not hidden.
  std::vector<double> latencies;
  std::vector<double> server_times;
  std::map<v1::Stage, std::vector<double>> stage_times;
  int64_t cached_plans = 0;
  int64_t full_histories = 0;               // results that lacked none of their earlier frames
  int64_t reply_bytes = 0;                  // of the last
  int64_t unsent = 0;                       // due, but still waiting for earlier calls at the end
  std::map<std::string, int64_t> failures;  // by status code
  absl::Status first_failure;
};

// Calls as `flags.rigs` rigs, or else as `flags.clients` clients, each with its own connection,
// until the time is up or SIGINT comes. Fails only if one of them cannot connect, get its shared
// memory, start its video or fill its stream's history, which all do before the run starts.
// `progress` gets the share of the time that has passed, on the calling thread.
absl::StatusOr<LoadResult> RunLoad(const BenchFlags& flags, const Request& request,
                                   const VideoLoop& video,
                                   const std::function<void(double)>& progress);

}  // namespace bevserve::cli

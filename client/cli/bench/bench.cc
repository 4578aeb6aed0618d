#include <unistd.h>

#include <format>
#include <indicators/progress_bar.hpp>
#include <iostream>
#include <nlohmann/json.hpp>

#include "client/cli/bench/load.h"
#include "client/cli/bench/percentile.h"
#include "client/cli/commands.h"
#include "client/cli/request.h"
#include "kernels/status_macros.h"

namespace bevserve::cli {
namespace {

using Json = nlohmann::ordered_json;

Json Summarise(const LoadResult& load) {
  Json summary{{"frames", load.latencies.size()},
               {"seconds", load.seconds},
               {"frames_per_second", static_cast<double>(load.completed) / load.seconds},
               {"cached_plans", load.cached_plans},
               {"full_histories", load.full_histories},
               {"reply_bytes", load.reply_bytes},
               {"unsent", load.unsent},
               {"failures", load.failures}};
  for (const auto& [name, share] :
       {std::pair{"p50", 0.5}, {"p90", 0.9}, {"p99", 0.99}, {"max", 1.0}}) {
    summary["latency_ms"][name] = 1e3 * Percentile(load.latencies, share);
    summary["server_ms"][name] = 1e3 * Percentile(load.server_times, share);
  }
  summary["longest_in_server_ms"] = 1e3 * Percentile(load.server_times, 1);
  summary["median_ms"]["server"] = 1e3 * Percentile(load.server_times, 0.5);
  for (const auto& [stage, times] : load.stage_times) {
    summary["median_ms"][StageName(stage)] = 1e3 * Percentile(times, 0.5);
  }
  return summary;
}

void PrintTimes(std::string_view title, const Json& times) {
  std::cout << std::format("{:<11}", title);
  for (const auto& [name, value] : times.items()) {
    std::cout << std::format(" {} {:.3f} ", name, value.get<double>());
  }
  std::cout << '\n';
}

void Print(const BenchFlags& flags, const LoadResult& load, const Json& summary) {
  std::cout << std::format("{} frames in {:.1f} s: {:.1f} frames/s, {} with a cached plan\n",
                           load.latencies.size(), load.seconds,
                           summary["frames_per_second"].get<double>(), load.cached_plans);
  if (load.stage_times.contains(v1::STAGE_HISTORY))
    std::cout << std::format("{} with a full history\n", load.full_histories);
  PrintTimes("latency ms", summary["latency_ms"]);
  PrintTimes("server ms", summary["server_ms"]);
  PrintTimes("median ms", summary["median_ms"]);
  for (const auto& [code, count] : load.failures) {
    std::cout << std::format("{} failed with {}\n", count, code);
  }
  if (load.unsent > 0) {
    std::cout << std::format(
        "{} were due but never sent: {}\n", load.unsent,
        flags.rigs > 0 ? "lower --rigs or --hz" : "add --clients or lower --rate");
  }
}

}  // namespace

absl::Status Bench(BenchFlags flags) {
  const client::Client client = Connect(flags.frame.server);
  BEV_ASSIGN_OR_RETURN(Request request, PrepareRequest(client, flags.frame, /*videos=*/true));
  BEV_ASSIGN_OR_RETURN(const VideoLoop video, VideoLoop::TakeFrom(request.frame));
  // A bad sample should fail at once, not after the whole run. Video does as its streams start.
  if (video.empty()) {
    BEV_RETURN_IF_ERROR(
        client.InferFrame(flags.frame.model, request.frame, request.outputs).status());
  } else {
    flags.stream = true;
  }

  namespace option = indicators::option;
  indicators::ProgressBar bar(option::BarWidth{40}, option::ShowPercentage{true},
                              option::ShowElapsedTime{true}, option::Stream{std::cerr});
  const bool interactive = isatty(STDERR_FILENO) != 0;
  const auto show_progress = [&](double share) {
    if (interactive) bar.set_progress(static_cast<size_t>(100 * share));
  };
  BEV_ASSIGN_OR_RETURN(const LoadResult load, RunLoad(flags, request, video, show_progress));

  const Json summary = Summarise(load);
  if (flags.json) {
    std::cout << summary.dump() << '\n';
  } else {
    Print(flags, load, summary);
  }
  return Within("some calls failed, the first with: ", load.first_failure);
}

}  // namespace bevserve::cli

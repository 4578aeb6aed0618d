#include "server/runtime/network.h"

#include <algorithm>
#include <ranges>
#include <utility>

#include "kernels/status_macros.h"

namespace bevserve {

absl::StatusOr<std::unique_ptr<Network>> Network::Create(BatchRunner runner,
                                                         std::vector<int> batch_sizes) {
  std::unique_ptr<Network> network(new Network(std::move(runner)));
  std::ranges::sort(batch_sizes);
  batch_sizes.erase(std::ranges::unique(batch_sizes).begin(), batch_sizes.end());
  network->batch_sizes_ = std::move(batch_sizes);
  BEV_RETURN_IF_ERROR(network->WarmUp());
  return network;
}

absl::Status Network::WarmUp() {
  // The largest goes first, so that the others fit in the memory that it took.
  const auto sizes = batch_sizes_ | std::views::reverse;
  for (const int size : sizes) BEV_RETURN_IF_ERROR(runner_.Probe(size));
  BEV_RETURN_IF_ERROR(runner_.ZeroInputsAsync(0, batch_sizes_.back()));
  for (const int size : sizes) {
    const auto run = [&] {
      BEV_RETURN_IF_ERROR(Within(runner_.ErrorPrefix(size), runner_.RunAsync(size)));
      return runner_.workspace().Wait();
    };
    BEV_RETURN_IF_ERROR(run());
    if (runner_.on_host()) continue;
    const Clock::time_point start = Clock::now();
    BEV_RETURN_IF_ERROR(run());
    run_times_.insert(run_times_.begin(), Clock::now() - start);
  }
  return absl::OkStatus();
}

Clock::duration Network::TimeFor(int rows) const {
  if (run_times_.empty()) return {};
  const int whole_parts = (rows - 1) / batch_sizes_.back();
  const auto last =
      std::ranges::lower_bound(batch_sizes_, rows - whole_parts * batch_sizes_.back());
  return whole_parts * run_times_.back() + run_times_[last - batch_sizes_.begin()];
}

absl::Status Network::RunAsync(std::span<const NetworkRows* const> callers,
                               absl::FunctionRef<void()> on_run) {
  int rows = 0;
  for (const NetworkRows* caller : callers) rows += caller->count;
  for (int first = 0; first < rows; first += batch_sizes_.back()) {
    BEV_RETURN_IF_ERROR(RunPartAsync(callers, first, std::min(rows - first, batch_sizes_.back())));
    on_run();
  }
  return absl::OkStatus();
}

// Runs rows [first_row, first_row + rows) of all the callers' rows.
absl::Status Network::RunPartAsync(std::span<const NetworkRows* const> callers, int first_row,
                                   int rows) {
  std::vector<ByteCopy> gather;
  std::vector<ByteCopy> scatter;
  int end_of_caller = -first_row;  // this and the others below count from the part's first row
  for (const NetworkRows* caller : callers) {
    const int start_of_caller = std::exchange(end_of_caller, end_of_caller + caller->count);
    const int begin = std::max(start_of_caller, 0);
    const int count = std::min(end_of_caller, rows) - begin;
    if (count <= 0) continue;
    const int callers_row = begin - start_of_caller;
    for (size_t i = 0; i < inputs().size(); ++i) {
      const int64_t bytes = inputs()[i].bytes();
      gather.push_back(
          {runner_.input_row(i, begin), caller->inputs[i] + callers_row * bytes, count * bytes});
    }
    for (size_t i = 0; i < outputs().size(); ++i) {
      if (caller->outputs[i] == nullptr) continue;
      const int64_t bytes = outputs()[i].bytes();
      scatter.push_back(
          {caller->outputs[i] + callers_row * bytes, runner_.output_row(i, begin), count * bytes});
    }
  }
  const int size = *std::ranges::lower_bound(batch_sizes_, rows);
  BEV_RETURN_IF_ERROR(runner_.workspace().CopyManyAsync(gather));
  BEV_RETURN_IF_ERROR(runner_.ZeroInputsAsync(rows, size - rows));
  BEV_RETURN_IF_ERROR(runner_.RunAsync(size));
  return runner_.workspace().CopyManyAsync(scatter);
}

}  // namespace bevserve

#pragma once

#include <cstddef>
#include <memory>
#include <span>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "server/core/stages.h"
#include "server/runtime/batch_runner.h"

namespace bevserve {

// One caller's rows: an encoder's images, or a head's grid. The pointers are to the device's
// memory, and a null output is not wanted.
struct NetworkRows {
  int count = 0;
  std::vector<const std::byte*> inputs;
  std::vector<std::byte*> outputs;
};

// A network that is warm at a few set batch sizes. Any thread may read its shapes, and one at a
// time may run it.
class Network {
 public:
  // Runs every batch size, on zeros, before it returns. The runner must have room for the largest.
  static absl::StatusOr<std::unique_ptr<Network>> Create(BatchRunner runner,
                                                         std::vector<int> batch_sizes);

  // For one row each. If the only batch size is 1, outputs need have no batch axis.
  const std::vector<TensorSpec>& inputs() const { return runner_.inputs(); }
  const std::vector<TensorSpec>& outputs() const { return runner_.outputs(); }
  const std::vector<int>& batch_sizes() const { return batch_sizes_; }

  // With a single batch size callers never share a run, so that a frame's bytes cannot depend on
  // its neighbours.
  bool merges_callers() const { return batch_sizes_.size() > 1; }

  // How long a GPU took over this many rows at start-up. Zero for a network on the host.
  Clock::duration TimeFor(int rows) const;

  // The stream that its work is ordered on.
  Stream& stream() const { return runner_.workspace().stream(); }

  // Copies the callers' rows into the network's buffers, pads them with zeros to the next batch
  // size, runs, and copies the outputs back. More rows than the largest batch take several runs,
  // and `on_run` is called after each. On a GPU it only enqueues the work.
  absl::Status RunAsync(
      std::span<const NetworkRows* const> callers, absl::FunctionRef<void()> on_run = [] {});

 private:
  explicit Network(BatchRunner runner) : runner_(std::move(runner)) {}
  absl::Status WarmUp();
  absl::Status RunPartAsync(std::span<const NetworkRows* const> callers, int first_row, int rows);

  BatchRunner runner_;
  std::vector<int> batch_sizes_;            // ascending
  std::vector<Clock::duration> run_times_;  // for each of those on a GPU, and else empty
};

}  // namespace bevserve

#pragma once

#include <atomic>
#include <memory>
#include <optional>

#include "absl/functional/any_invocable.h"
#include "absl/status/statusor.h"
#include "server/admission/memory_budget.h"
#include "server/admission/output_pool.h"
#include "server/admission/sequence.h"
#include "server/core/load_turn.h"
#include "server/core/result.h"
#include "server/program/program.h"

namespace bevserve {

// What the queue must know of a job to say when it may start.
struct JobNeeds {
  int64_t host_bytes = 0;
  int64_t device_bytes = 0;
  int most_running = 1;  // frames of its model, over all devices
};

struct Job {
  using Done = absl::AnyInvocable<void(absl::StatusOr<FrameResult>)>;

  Frame frame;
  Clock::time_point received = Clock::now();
  Clock::time_point deadline = Clock::time_point::max();
  std::shared_ptr<const std::atomic<bool>> cancelled;  // optional
  // Called exactly once if the job is admitted, on one of the pipeline's threads. It must not
  // block.
  Done done;
  // Set if the frame is part of a sequence, until it has finished.
  std::unique_ptr<Turn> turn;
  // Set if it must be loaded after the earlier frames of its stream, until it has been.
  std::shared_ptr<LoadTurn> load_turn;

  // Pipeline::Prepare() sets these.
  std::optional<Program> program;  // for the first device
  JobNeeds needs;

  bool is_second_run = false;  // after Failure::kLoadAgain

  absl::Status CheckWanted() const {
    if (cancelled && *cancelled) return absl::CancelledError("the call was cancelled");
    if (Clock::now() < deadline) return absl::OkStatus();
    return absl::DeadlineExceededError("the deadline passed before the frame could run");
  }
};

// A job with its share of each budget. It has the last two once it has left the queue.
struct AdmittedJob {
  Job job;
  OutputLease output;
  MemoryBudget::Charge host_memory;
  MemoryBudget::Charge device_memory;

  // Later frames of its sequence may be waiting for its turn, with all the memory that there is. So
  // between two runs it keeps its charges, and still counts as under way.
  bool reruns_in_turn() const { return job.is_second_run && job.turn; }
};

}  // namespace bevserve

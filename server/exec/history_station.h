#pragma once

#include <memory>
#include <vector>

#include "server/core/worker.h"
#include "server/exec/running_frame.h"

namespace bevserve {

// Where the frames of one temporal model take their turns, on one device. It must outlive them, and
// their sequences. Thread-safe.
class HistoryStation {
 public:
  // Sequences are charged to `budget`.
  static absl::StatusOr<std::unique_ptr<HistoryStation>> Create(Backend& backend,
                                                                cpu::ThreadPool& threads,
                                                                Budget& budget);

  // For the segments that follow a turn's start.
  Worker& worker() { return worker_; }
  Stream& stream() { return *stream_; }

  // On the worker, once the frame's turn is due. Chooses its earlier frames, starts their plans,
  // and allocates what this frame will keep.
  absl::Status BeginTurn(RunningFrame& running);

  // Adds a frame that has succeeded to its history, and reports on that in its result.
  static void Keep(const RunningFrame& running, FrameResult& result);

 private:
  HistoryStation(Backend& backend, Budget& budget) : backend_(backend), budget_(budget) {}

  absl::StatusOr<EarlierFrame> Align(RunningFrame& running, const KeptFrame& kept);
  absl::StatusOr<std::shared_ptr<Planner>> BorrowPlanner();

  Backend& backend_;
  Budget& budget_;
  std::unique_ptr<Stream> stream_;
  std::unique_ptr<Stream> plans_;  // plans need no pixels, so they are built while the encoder runs
  Mutex mutex_;
  std::vector<std::unique_ptr<Planner>> idle_planners_ ABSL_GUARDED_BY(mutex_);
  Worker worker_;
};

}  // namespace bevserve

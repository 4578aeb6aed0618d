#pragma once

#include <cstddef>
#include <functional>
#include <map>
#include <memory>
#include <vector>

#include "server/core/worker.h"
#include "server/device/buffer_cache.h"
#include "server/exec/in_flight.h"
#include "server/exec/running_frame.h"

namespace bevserve {

// Runs frames' programs on one device. It is the one place that allocates a frame's memory, waits
// for the device, and answers. Thread-safe, and each slot has a thread of its own.
class Executor {
 public:
  // What it shares with the rest of the server, all of which must outlive it.
  struct Context {
    Backend& backend;
    DeviceResources& resources;
    cpu::ThreadPool& threads;
    BufferCache& staging_buffers;
    InFlight& in_flight;
    // How much host memory idle staging buffers may keep.
    std::function<int64_t()> uncharged_host_bytes;
    // Called for each frame, once its memory is free and before it is answered.
    std::function<void(const Model*, const absl::Status&)> on_finished;
    // Takes a job that has finished without an answer, and must run again from the start.
    std::function<void(AdmittedJob)> run_again;
    int64_t state_bytes = 0;  // the budget for sequences' state
  };

  // `frames` is how many it should be ready to have under way at once. It may be given more.
  static absl::StatusOr<std::unique_ptr<Executor>> Create(Context context, int frames);

  // Waits for the frames under way. Their slots must outlive it.
  ~Executor();

  // Returns once the slot is free for another frame. This one has then been answered, or else it is
  // waiting for a network or for its turn.
  void Run(Slot& slot, AdmittedJob job);

  // Stops the threads and streams that it has for a model that no frame or sequence holds.
  void Forget(const Model& model);

  int64_t state_bytes() const { return state_budget_.used(); }

 private:
  using Frames = std::vector<std::unique_ptr<RunningFrame>>;

  // Feeds one network, and enqueues the segments that follow it.
  struct NetworkWorker {
    std::unique_ptr<Stream> stream;
    Worker thread;
    std::unique_ptr<Batcher> batcher;
  };

  // Begins the turns of one model's frames, and enqueues the segments that follow them.
  struct TurnWorker {
    std::unique_ptr<Stream> stream;
    ByType<StepData> step_data;
    Worker thread;
  };

  explicit Executor(Context context)
      : context_(std::move(context)), state_budget_(context_.state_bytes) {}

  absl::Status Start(RunningFrame& running);
  absl::Status Allocate(RunningFrame& running);
  absl::Status Load(RunningFrame& running, bool alone);
  absl::Status EnqueueSegment(RunningFrame& running, Stream& stream) const;
  static absl::Status EnqueueReply(RunningFrame& running, Stream& stream);
  void Dispatch(Frames frames);
  void AwaitTurn(TurnWorker& worker, std::unique_ptr<RunningFrame> running);
  void Resume(Stream& stream, Batcher::Batch batch, const absl::Status& status);
  void TakeTurn(TurnWorker& worker, std::unique_ptr<RunningFrame> running);
  absl::Status EnqueueNextSegment(RunningFrame& running, Stream& stream, const Event& after) const;
  void Finish(std::unique_ptr<RunningFrame> running);
  AdmittedJob Release(std::unique_ptr<RunningFrame> running);
  static absl::Status Recover(const RunningFrame& running);

  absl::StatusOr<Batcher*> BatcherFor(Network& network);
  absl::StatusOr<TurnWorker*> TurnWorkerFor(const Model& model);
  void ReturnStaging(RunningFrame& running) const;

  const Context context_;
  Budget state_budget_;
  std::unique_ptr<Event> epoch_;

  Mutex mutex_;
  CondVar frame_finished_;
  int frames_ ABSL_GUARDED_BY(mutex_) = 0;
  std::vector<std::unique_ptr<FrameEvents>> idle_events_ ABSL_GUARDED_BY(mutex_);
  std::map<const Network*, std::unique_ptr<NetworkWorker>> network_workers_ ABSL_GUARDED_BY(mutex_);
  std::map<const Model*, std::unique_ptr<TurnWorker>> turn_workers_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace bevserve

// A frame's way, from leaving the queue to being answered, reads from the top of this file down.
//
//   a slot's thread        Run: allocate, load, and enqueue the first segment on the lane
//   a network's batcher    merges the frame with others, and enqueues the network
//   that network's worker  Resume: enqueue the next segment behind the batch
//   a model's turn worker  TakeTurn: once the frame before has finished, let the steps read their
//                          sequence's state, and enqueue the next segment
//
// Whichever thread enqueues the last segment then enqueues the reply, and waits for it in Finish.
// Only once every check has passed do the steps commit, so a frame that fails leaves no trace. The
// host waits nowhere between segments: events order them on the device.
#include "server/exec/executor.h"

#include <algorithm>
#include <utility>

#include "server/core/failure.h"
#include "server/core/trace_range.h"
#include "server/exec/make_result.h"
#include "server/model/model.h"
#include "server/steps/build_program.h"

namespace bevserve {
namespace {

constexpr size_t kUsualStepEvents = 2;

absl::Status EnterStage(RunningFrame& running, Stage stage, Stream& stream) {
  if (!running.stages.empty() && running.stages.back() == stage) return absl::OkStatus();
  running.stages.push_back(stage);
  running.heartbeat.Beat();
  return stream.Record(running.events->StartOf(stage));
}

absl::Status BeatIfWanted(RunningFrame& running) {
  running.heartbeat.Beat();
  return running.admitted.job.CheckWanted();
}

template <typename Context>
absl::Status RunAll(const std::vector<Action<Context>>& actions, const Context& context) {
  for (const Action<Context>& action : actions) BEV_RETURN_IF_ERROR(action(context));
  return absl::OkStatus();
}

// A reply in shared memory is visible at once, so one of those also waits for the device's checks,
// which otherwise come after the download.
absl::Status CheckBeforeReplying(const RunningFrame& running) {
  BEV_RETURN_IF_ERROR(RunAll(running.program.host_checks, running.context()));
  if (!running.frame().shared_reply) return absl::OkStatus();
  BEV_RETURN_IF_ERROR(running.events->StartOf(Stage::kDownload).WaitEagerly());
  return RunAll(running.program.device_checks, running.context());
}

absl::Status EnqueueStep(RunningFrame& running, const Step& step, Stream& stream) {
  const auto range = TraceRange(step.stage);
  return step.enqueue_async({running.context(), stream, [&] { return BeatIfWanted(running); }});
}

void PrepareCall(RunningFrame& running, const NetworkCall& call) {
  running.rows = {.count = call.rows};
  for (const Buffer input : call.inputs) running.rows.inputs.push_back(running.memory.At(input));
  for (const Buffer output : call.outputs)
    running.rows.outputs.push_back(running.memory.At(output));
  running.may_share = call.may_share;
  running.ready = &running.event(Moment::kSegmentEnded);
  running.done = &running.event(Moment::kNetworkOutputsReady);
}

void RunUnlessFailed(RunningFrame& running, absl::FunctionRef<absl::Status()> part) {
  if (running.status.ok()) running.status = CatchOutOfMemory(part);
}

// The frame's inputs, and any unused room for its reply, are given back before its client hears.
void Answer(AdmittedJob admitted, absl::StatusOr<FrameResult> result) {
  Job::Done done = std::move(admitted.job.done);
  {
    const AdmittedJob ended = std::move(admitted);
  }
  if (done) done(std::move(result));
}

absl::Status DeviceLost(const absl::Status& cause) {
  return Fail(Failure::kDeviceLost, absl::StrCat("the GPU has failed: ", cause.message()));
}

}  // namespace

void Executor::Run(Slot& slot, AdmittedJob job) {
  {
    const MutexLock lock(mutex_);
    ++frames_;
  }
  slot.timer.AddFrames(1);
  Frames one;
  RunningFrame& running = *one.emplace_back(std::make_unique<RunningFrame>(std::move(job), slot));
  running.status = context_.in_flight.Begin(&running.heartbeat, running.admitted.job.done);
  RunUnlessFailed(running, [&] { return Start(running); });
  if (const auto turn = std::exchange(running.admitted.job.load_turn, nullptr)) turn->End();
  Dispatch(std::move(one));
  // The frame may have gone on while the device was loading it, and the next frame needs the slot's
  // resources. If this wait fails, so does that frame.
  slot.loaded->Wait().IgnoreError();
}

absl::Status Executor::Start(RunningFrame& running) {
  Job& job = running.admitted.job;
  Slot& slot = running.slot;
  BEV_RETURN_IF_ERROR(job.CheckWanted());
  running.left_queue = SecondsSince(job.received);
  // This worked at start-up, so it can fail only if the device has.
  if (const absl::Status bound = context_.backend.BindThread(); !bound.ok())
    return DeviceLost(bound);
  std::optional<Program> prepared = std::exchange(job.program, std::nullopt);
  running.program = prepared && context_.resources.index == 0
                        ? *std::move(prepared)
                        : BuildProgram(job.frame, context_.resources);
  BEV_RETURN_IF_ERROR(Allocate(running));

  const Program& program = running.program;
  const SlotContext in_slot{running.context(), context_.resources, slot.resources, running.streams,
                            job.received};
  const bool alone = context_.in_flight.size() == 1;
  if (program.host_works_first) BEV_RETURN_IF_ERROR(RunAll(program.beside_loading, in_slot));
  BEV_RETURN_IF_ERROR(Load(running, alone));
  if (!program.host_works_first) BEV_RETURN_IF_ERROR(RunAll(program.beside_loading, in_slot));

  // Neither the lane's other frame nor a batch should be held up by this frame's decoding. A lone
  // frame holds nothing up, so all of its launches are made while it is decoded.
  const bool is_last = running.segment().is_last();
  if (!alone && (!is_last || running.loaded.device_decodes)) {
    BEV_RETURN_IF_ERROR(slot.loaded->Wait());
    if (!context_.backend.is_host()) {
      ReturnStaging(running);
      // What is left on the host is the files, and the copies that their checks make. A frame with
      // a turn keeps its whole charge, in case it must run again.
      MemoryBudget::Charge& charge = running.admitted.host_memory;
      if (!job.turn) charge.Resize(std::min(charge.bytes(), 2 * running.frame().payload_bytes()));
    }
  }
  {
    const MutexLock turn(slot.lane->enqueuing);
    Stream& compute = running.streams.Use(*slot.lane->compute);
    BEV_RETURN_IF_ERROR(compute.OrderAfter(running.event(Moment::kUploaded)));
    BEV_RETURN_IF_ERROR(EnterStage(running, Stage::kEncode, compute));
    BEV_RETURN_IF_ERROR(EnqueueSegment(running, compute));
  }
  // On the slot's own stream, so that the lane's is free for the next frame.
  if (is_last) BEV_RETURN_IF_ERROR(EnqueueReply(running, *slot.copies));
  return RunAll(program.leaving_slot, in_slot);
}

absl::Status Executor::Allocate(RunningFrame& running) {
  {
    const MutexLock lock(mutex_);
    if (!idle_events_.empty()) {
      running.events = std::move(idle_events_.back());
      idle_events_.pop_back();
    }
  }
  if (!running.events) running.events = std::make_unique<FrameEvents>();
  BEV_RETURN_IF_ERROR(running.events->Prepare(context_.backend, running.program.step_events,
                                              running.program.flag_bytes));
  running.memory.flags = running.events->flags();
  const std::optional<SharedBytes>& shared = running.frame().shared_reply;
  if (!running.frame().outputs.empty()) {
    BEV_ASSIGN_OR_RETURN(running.memory.reply,
                         shared ? shared->bytes.data() : running.admitted.output.Acquire());
  }
  BEV_ASSIGN_OR_RETURN(running.device_block,
                       context_.backend.AllocateAsync(running.program.block_bytes,
                                                      running.streams.Use(*running.slot.copies)));
  running.memory.device = running.device_block.get();
  return absl::OkStatus();
}

absl::Status Executor::Load(RunningFrame& running, bool alone) {
  const auto range = TraceRange(Stage::kDecode);
  const auto take_staging = [&](int64_t bytes) -> absl::Status {
    // Idle buffers make way for this frame's other host memory too.
    const int64_t most_idle_bytes = context_.uncharged_host_bytes();
    BEV_ASSIGN_OR_RETURN(running.staging, context_.staging_buffers.Take(bytes, most_idle_bytes));
    context_.staging_buffers.Trim(most_idle_bytes);
    running.staging_bytes = bytes;
    running.memory.staging = running.staging.get();
    return absl::OkStatus();
  };
  const auto note_progress = [&] { return BeatIfWanted(running); };
  Slot& slot = running.slot;
  running.loading_began = SecondsSince(running.admitted.job.received);
  BEV_RETURN_IF_ERROR(slot.copies->Record(running.events->StartOf(Stage::kDecode)));
  BEV_ASSIGN_OR_RETURN(
      running.loaded, running.program.load(
                          {running.context(), *slot.copies, slot.resources, context_.threads, alone,
                           running.admitted.job.is_second_run, take_staging, note_progress}));
  BEV_RETURN_IF_ERROR(slot.copies->Record(running.event(Moment::kUploaded)));
  // The frame's own events may be gone by the time that the slot needs this.
  const bool slot_will_wait = !running.segment().is_last() || running.loaded.device_decodes;
  return slot_will_wait ? slot.copies->Record(*slot.loaded) : absl::OkStatus();
}

absl::Status Executor::EnqueueSegment(RunningFrame& running, Stream& stream) const {
  const Segment& segment = running.segment();
  for (const Step& step : segment.steps) {
    // The CPU does each step's work here. A GPU would finish sooner than it could be stopped.
    if (context_.backend.is_host()) BEV_RETURN_IF_ERROR(BeatIfWanted(running));
    BEV_RETURN_IF_ERROR(EnterStage(running, step.stage, stream));
    BEV_RETURN_IF_ERROR(EnqueueStep(running, step, stream));
  }
  if (segment.is_last()) BEV_RETURN_IF_ERROR(EnterStage(running, Stage::kDownload, stream));
  if (segment.network_call)
    BEV_RETURN_IF_ERROR(EnterStage(running, segment.network_call->stage, stream));
  return segment.is_last() ? absl::OkStatus() : stream.Record(running.event(Moment::kSegmentEnded));
}

absl::Status Executor::EnqueueReply(RunningFrame& running, Stream& stream) {
  BEV_RETURN_IF_ERROR(CheckBeforeReplying(running));
  BEV_RETURN_IF_ERROR(stream.OrderAfter(running.events->StartOf(Stage::kDownload)));
  for (const Step& step : running.program.reply)
    BEV_RETURN_IF_ERROR(EnqueueStep(running, step, stream));
  return stream.Record(running.event(Moment::kDownloaded));
}

// Hands each frame to whatever its segment ends at, and then finishes those that go no further.
void Executor::Dispatch(Frames frames) {
  std::map<Batcher*, Batcher::Batch> calls;
  for (std::unique_ptr<RunningFrame>& running : frames) {
    Batcher* batcher = nullptr;
    TurnWorker* turn_worker = nullptr;
    RunUnlessFailed(*running, [&]() -> absl::Status {
      if (const std::optional<NetworkCall>& call = running->segment().network_call) {
        PrepareCall(*running, *call);
        BEV_ASSIGN_OR_RETURN(batcher, BatcherFor(*call->network));
      } else if (running->segment().awaits_turn) {
        BEV_ASSIGN_OR_RETURN(turn_worker, TurnWorkerFor(*running->frame().model));
      }
      return absl::OkStatus();
    });
    if (batcher != nullptr) {
      calls[batcher].push_back(std::move(running));
    } else if (turn_worker != nullptr) {
      AwaitTurn(*turn_worker, std::move(running));
    }
  }
  for (auto& [batcher, batch] : calls) batcher->Submit(std::move(batch));
  for (std::unique_ptr<RunningFrame>& running : frames) {
    if (running) Finish(std::move(running));
  }
}

void Executor::AwaitTurn(TurnWorker& worker, std::unique_ptr<RunningFrame> running) {
  running->heartbeat.Pause();
  Turn& turn = *running->admitted.job.turn;
  Worker::Task take_turn = [this, &worker, running = std::move(running)]() mutable {
    TakeTurn(worker, std::move(running));
  };
  turn.WhenDue(
      [&worker, task = std::move(take_turn)]() mutable { worker.thread.Post(std::move(task)); });
}

void Executor::Resume(Stream& stream, Batcher::Batch batch, const absl::Status& status) {
  const absl::Status bound = context_.backend.BindThread();
  Frames frames;
  for (std::unique_ptr<Batcher::Call>& call : batch) {
    RunningFrame& running = *frames.emplace_back(static_cast<RunningFrame*>(call.release()));
    RunUnlessFailed(running, [&]() -> absl::Status {
      running.streams.Use(stream);
      if (!bound.ok()) return DeviceLost(bound);
      // NOLINTNEXTLINE(bugprone-unchecked-optional-access): that call is how it got here
      if (!status.ok())
        return Within(absl::StrCat(running.segment().network_call->role, " failed: "), status);
      if (running.stages.back() == Stage::kEncode)
        running.encoder_batch_frames = static_cast<int>(batch.size());
      return EnqueueNextSegment(running, stream, *running.done);
    });
  }
  Dispatch(std::move(frames));
}

void Executor::TakeTurn(TurnWorker& worker, std::unique_ptr<RunningFrame> running) {
  running->heartbeat.Beat();
  RunUnlessFailed(*running, [&] {
    Stream& stream = running->streams.Use(*worker.stream);
    if (const absl::Status bound = context_.backend.BindThread(); !bound.ok())
      return DeviceLost(bound);
    const Turn& turn = *running->admitted.job.turn;
    BEV_RETURN_IF_ERROR(
        RunAll(running->program.at_turn,
               TurnContext{running->context(), context_.backend, context_.threads, stream,
                           running->streams, running->memory.kept, turn.position(), turn.states(),
                           state_budget_, turn.sequence().sender(), worker.step_data}));
    return EnqueueNextSegment(*running, stream, running->event(Moment::kSegmentEnded));
  });
  Frames one;
  one.push_back(std::move(running));
  Dispatch(std::move(one));
}

absl::Status Executor::EnqueueNextSegment(RunningFrame& running, Stream& stream,
                                          const Event& after) const {
  ++running.segment_index;
  BEV_RETURN_IF_ERROR(stream.OrderAfter(after));
  BEV_RETURN_IF_ERROR(EnqueueSegment(running, stream));
  return running.segment().is_last() ? EnqueueReply(running, stream) : absl::OkStatus();
}

void Executor::Finish(std::unique_ptr<RunningFrame> running) {
  absl::StatusOr<FrameResult> result;
  RunUnlessFailed(*running, [&]() -> absl::Status {
    BEV_RETURN_IF_ERROR(running->event(Moment::kDownloaded).WaitEagerly());
    BEV_RETURN_IF_ERROR(RunAll(running->program.device_checks, running->context()));
    result = MakeResult(*running, context_.backend, *epoch_);
    return result.status();
  });
  if (!running->status.ok()) result = Recover(*running);

  Job& job = running->admitted.job;
  // If the watchdog has answered the frame, it has no callback.
  if (Job::Done done = context_.in_flight.End(&running->heartbeat)) job.done = std::move(done);
  const bool runs_again = job.done && Is(Failure::kLoadAgain, result.status());
  job.is_second_run = runs_again;
  AdmittedJob admitted = Release(std::move(running));
  if (!admitted.reruns_in_turn())
    context_.on_finished(admitted.job.frame.model.get(), result.status());
  if (runs_again) {
    context_.run_again(std::move(admitted));
  } else {
    Answer(std::move(admitted), std::move(result));
  }

  const MutexLock lock(mutex_);
  --frames_;
  frame_finished_.NotifyAll();
}

// The device has finished with the frame, so its memory can go to others.
AdmittedJob Executor::Release(std::unique_ptr<RunningFrame> running) {
  ReturnStaging(*running);
  running->slot.timer.AddFrames(-1);
  std::unique_ptr<FrameEvents> events = std::move(running->events);
  AdmittedJob admitted = std::move(running->admitted);
  running.reset();
  if (!admitted.reruns_in_turn()) {
    admitted.host_memory.Release();
    admitted.device_memory.Release();
  }
  const MutexLock lock(mutex_);
  if (events) idle_events_.push_back(std::move(events));
  return admitted;
}

// After a failure, waits until whatever was enqueued has stopped using the frame's memory. If that
// fails too, the error is sticky, and only a new process can use the GPU again.
absl::Status Executor::Recover(const RunningFrame& running) {
  const absl::Status& failure = running.status;
  if (Is(Failure::kDeviceLost, failure)) return failure;
  for (Stream* stream : running.streams.streams) {
    if (!stream->Synchronise().ok()) return DeviceLost(failure);
  }
  return failure;
}

void Executor::ReturnStaging(RunningFrame& running) const {
  context_.staging_buffers.Return(running.staging_bytes, std::move(running.staging));
}

absl::StatusOr<Batcher*> Executor::BatcherFor(Network& network) {
  const MutexLock lock(mutex_);
  std::unique_ptr<NetworkWorker>& found = network_workers_[&network];
  if (found) return found->batcher.get();

  auto made = std::make_unique<NetworkWorker>();
  BEV_ASSIGN_OR_RETURN(made->stream, context_.backend.CreateStream(context_.threads));
  Batcher::Options options;
  for (std::unique_ptr<Event>& event : options.events) {
    BEV_ASSIGN_OR_RETURN(event, context_.backend.CreateEvent());
  }
  options.bind_thread = [this] { return context_.backend.BindThread(); };
  options.on_enqueued = [this, &worker = *made](Batcher::Batch batch, absl::Status status) {
    worker.thread.Post(
        [this, &worker, batch = std::move(batch), status = std::move(status)]() mutable {
          Resume(*worker.stream, std::move(batch), status);
        });
  };
  made->batcher = std::make_unique<Batcher>(network, std::move(options));
  found = std::move(made);
  return found->batcher.get();
}

absl::StatusOr<Executor::TurnWorker*> Executor::TurnWorkerFor(const Model& model) {
  const MutexLock lock(mutex_);
  std::unique_ptr<TurnWorker>& worker = turn_workers_[&model];
  if (!worker) {
    BEV_ASSIGN_OR_RETURN(auto stream, context_.backend.CreateStream(context_.threads));
    worker = std::make_unique<TurnWorker>();
    worker->stream = std::move(stream);
  }
  return worker.get();
}

void Executor::Forget(const Model& model) {
  // They are destroyed once the lock is free, since a worker that has just answered takes it.
  std::vector<decltype(network_workers_)::node_type> network_workers;
  decltype(turn_workers_)::node_type turn_worker;
  const MutexLock lock(mutex_);
  for (const Network* network : model.NetworksOn(context_.resources.index))
    network_workers.push_back(network_workers_.extract(network));
  turn_worker = turn_workers_.extract(&model);
}

absl::StatusOr<std::unique_ptr<Executor>> Executor::Create(Context context, int frames) {
  std::unique_ptr<Executor> executor(new Executor(std::move(context)));
  Backend& backend = executor->context_.backend;
  BEV_ASSIGN_OR_RETURN(const std::unique_ptr<Stream> stream,
                       backend.CreateStream(executor->context_.threads));
  BEV_ASSIGN_OR_RETURN(executor->epoch_, backend.CreateEvent());
  BEV_RETURN_IF_ERROR(stream->Record(*executor->epoch_));
  BEV_RETURN_IF_ERROR(executor->epoch_->Wait());
  const MutexLock lock(executor->mutex_);
  for (int i = 0; i < frames; ++i) {
    FrameEvents& events = *executor->idle_events_.emplace_back(std::make_unique<FrameEvents>());
    BEV_RETURN_IF_ERROR(events.Prepare(backend, kUsualStepEvents, /*flag_bytes=*/0));
  }
  return executor;
}

Executor::~Executor() {
  const MutexLock lock(mutex_);
  while (frames_ > 0) frame_finished_.Wait(mutex_);
}

}  // namespace bevserve

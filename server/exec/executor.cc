// A frame's way, from leaving the queue to being answered, reads from the top of this file down.
//
//   a slot's thread        Run: allocate, load, plan, and enqueue the first segment on the lane
//   a network's batcher    merges the frame with others, and enqueues the network
//   that network's worker  Resume: enqueue the next segment behind the batch
//   a history's worker     TakeTurn: once the frame before has finished, choose the earlier
//                          frames and enqueue the next segment
//
// Whichever thread enqueues the last segment then enqueues the reply, once every check has passed,
// and waits for it in Finish. Only then does the frame join its history, so one that fails leaves
// no trace. The host waits nowhere between segments: events order them on the device.
#include "server/exec/executor.h"

#include <algorithm>
#include <utility>

#include "server/core/failure.h"
#include "server/core/trace_range.h"
#include "server/exec/check_flags.h"
#include "server/exec/make_result.h"
#include "server/model/build_program.h"
#include "server/model/model.h"
#include "server/runtime/model_networks.h"

namespace bevserve {
namespace {

absl::Status EnterStage(RunningFrame& running, Stage stage, Stream& stream) {
  if (!running.stages.empty() && running.stages.back() == stage) return absl::OkStatus();
  running.stages.push_back(stage);
  running.heartbeat.Beat();
  return stream.Record(running.event(StartOf(stage)));
}

absl::Status NoteProgress(RunningFrame& running) {
  running.heartbeat.Beat();
  return running.admitted.job.CheckWanted();
}

// Waits for the JPEG check. A reply in shared memory is visible at once, so for one of those it
// also waits for the kernels' flags, which are otherwise read after the download.
absl::Status AwaitChecks(RunningFrame& running) {
  const std::unique_ptr<JpegChecks> checks = std::move(running.loaded.checks);
  if (checks && !checks->AwaitAllWhole())
    return Fail(Failure::kSuspectJpeg, "a JPEG file that the GPU decoded is not flawless");
  if (!running.frame().shared_reply) return absl::OkStatus();
  BEV_RETURN_IF_ERROR(running.event(Moment::kDownloading).WaitEagerly());
  return CheckFlags(running.frame(), running.events->flags());
}

absl::Status EnqueueStep(RunningFrame& running, const Step& step, Stream& stream) {
  const auto range = TraceRange(step.stage);
  return step.enqueue_async({running.frame(), stream, running.memory, *running.events,
                             running.loaded, *running.plan, running.new_plan != nullptr,
                             running.history.earlier, running.history.choice.velocity_scale,
                             [&] { return NoteProgress(running); }});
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

// Runs one part of a frame, unless an earlier part has failed.
void Attempt(RunningFrame& running, absl::FunctionRef<absl::Status()> part) {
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

std::vector<const Network*> NetworksOf(const Model& model, size_t device) {
  std::vector<const Network*> networks;
  if (model.encoder) networks.push_back(model.encoder->copies[device].get());
  if (model.grid_network) networks.push_back(model.grid_network->copies[device].get());
  if (model.head) networks.push_back(model.head->copies[device].get());
  return networks;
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
  Attempt(running, [&] { return Start(running); });
  SendOnward(std::move(one));
  // The frame may have gone on before its files were decoded, and the slot's next frame needs the
  // decoder. If this wait fails, so does that frame.
  if (slot.jpeg_decoder) slot.loaded->Wait().IgnoreError();
}

absl::Status Executor::Start(RunningFrame& running) {
  Job& job = running.admitted.job;
  Slot& slot = running.slot;
  BEV_RETURN_IF_ERROR(job.CheckWanted());
  running.host_times[Stage::kQueue] = SecondsSince(job.received);
  // This worked at start-up, so it can fail only if the device has.
  if (const absl::Status bound = context_.backend.BindThread(); !bound.ok())
    return DeviceLost(bound);
  std::optional<Program> prepared = std::exchange(job.program, std::nullopt);
  running.program = prepared && context_.device == 0
                        ? *std::move(prepared)
                        : BuildProgram(job.frame, context_.backend, context_.device);
  BEV_RETURN_IF_ERROR(Allocate(running));

  // The plan is built beside the loading, and starts first only if the device would be idle.
  const bool alone = context_.in_flight.size() == 1;
  if (running.program.host_works_first) BEV_RETURN_IF_ERROR(FindOrBuildPlan(running));
  BEV_RETURN_IF_ERROR(Load(running, alone));
  if (!running.plan) BEV_RETURN_IF_ERROR(FindOrBuildPlan(running));

  // Neither the lane's other frame nor a batch should be held up by this frame's decoding. A lone
  // frame holds nothing up, so all of its launches are made while it is decoded.
  const bool is_last = running.segment().is_last();
  if (!alone && (!is_last || running.loaded.jpegs_on_device > 0)) {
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
    Stream& compute = running.Use(*slot.lane->compute);
    BEV_RETURN_IF_ERROR(compute.OrderAfter(running.event(Moment::kUploaded)));
    BEV_RETURN_IF_ERROR(EnterStage(running, Stage::kEncode, compute));
    BEV_RETURN_IF_ERROR(EnqueueSegment(running, compute));
  }
  // On the slot's own stream, so that the lane's is free for the next frame.
  if (is_last) BEV_RETURN_IF_ERROR(EnqueueReply(running, *slot.copies));
  if (!running.new_plan) return absl::OkStatus();
  BEV_RETURN_IF_ERROR(running.event(Moment::kPlanned).WaitEagerly());
  slot.planner->Finish(*running.new_plan);
  return absl::OkStatus();
}

absl::Status Executor::Allocate(RunningFrame& running) {
  {
    const MutexLock lock(mutex_);
    if (!idle_events_.empty()) {
      running.events = std::move(idle_events_.back());
      idle_events_.pop_back();
    }
  }
  if (!running.events) {
    BEV_ASSIGN_OR_RETURN(running.events, FrameEvents::Create(context_.backend));
  }
  running.events->flags() = {};
  const std::optional<SharedBytes>& shared = running.frame().shared_reply;
  if (!running.frame().outputs.empty()) {
    BEV_ASSIGN_OR_RETURN(running.memory.reply,
                         shared ? shared->bytes.data() : running.admitted.output.Acquire());
  }
  BEV_ASSIGN_OR_RETURN(running.device_block,
                       context_.backend.AllocateAsync(running.program.block_bytes,
                                                      running.Use(*running.slot.copies)));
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
  const auto note_progress = [&] { return NoteProgress(running); };
  Slot& slot = running.slot;
  JpegDecoder* decoder = running.admitted.job.decode_on_host ? nullptr : slot.jpeg_decoder.get();
  running.loading_began = SecondsSince(running.admitted.job.received);
  BEV_RETURN_IF_ERROR(slot.copies->Record(running.event(Moment::kDecoding)));
  BEV_RETURN_IF_ERROR(running.program.load({running.frame(), *slot.copies, *running.events, decoder,
                                            context_.threads, alone, running.memory, take_staging,
                                            note_progress, running.loaded}));
  BEV_RETURN_IF_ERROR(slot.copies->Record(running.event(Moment::kUploaded)));
  // The frame's own events may be gone by the time that the slot needs this.
  const bool slot_will_wait = !running.segment().is_last() || running.loaded.jpegs_on_device > 0;
  return slot_will_wait ? slot.copies->Record(*slot.loaded) : absl::OkStatus();
}

absl::Status Executor::FindOrBuildPlan(RunningFrame& running) {
  const auto range = TraceRange(Stage::kPlan);
  const Frame& frame = running.frame();
  const Clock::time_point start = Clock::now();
  running.planning_began = SecondsSince(running.admitted.job.received);
  const PoolKernel kernel = running.program.pool_kernel;
  running.plan_key = absl::StrCat(static_cast<int>(kernel), " ", ExactKey(frame.projection));
  running.plan = plans_.Find(running.plan_key);
  running.host_times[Stage::kPlan] = SecondsSince(start);
  if (running.plan) return absl::OkStatus();

  Stream& stream = running.Use(*running.slot.plans);
  BEV_RETURN_IF_ERROR(stream.Record(running.event(Moment::kPlanning)));
  BEV_ASSIGN_OR_RETURN(running.new_plan,
                       running.slot.planner->BuildAsync(frame.projection, kernel, stream));
  running.plan = running.new_plan;
  return stream.Record(running.event(Moment::kPlanned));
}

absl::Status Executor::EnqueueSegment(RunningFrame& running, Stream& stream) const {
  const Segment& segment = running.segment();
  for (const Step& step : segment.steps) {
    // The CPU does each step's work here. A GPU would finish sooner than it could be stopped.
    if (context_.backend.is_host()) BEV_RETURN_IF_ERROR(NoteProgress(running));
    BEV_RETURN_IF_ERROR(EnterStage(running, step.stage, stream));
    BEV_RETURN_IF_ERROR(EnqueueStep(running, step, stream));
  }
  if (segment.is_last()) BEV_RETURN_IF_ERROR(EnterStage(running, Stage::kDownload, stream));
  if (segment.network_call)
    BEV_RETURN_IF_ERROR(EnterStage(running, segment.network_call->stage, stream));
  return segment.is_last() ? absl::OkStatus() : stream.Record(running.event(Moment::kSegmentEnded));
}

absl::Status Executor::EnqueueReply(RunningFrame& running, Stream& stream) {
  BEV_RETURN_IF_ERROR(AwaitChecks(running));
  BEV_RETURN_IF_ERROR(stream.OrderAfter(running.event(Moment::kDownloading)));
  for (const Step& step : running.program.reply)
    BEV_RETURN_IF_ERROR(EnqueueStep(running, step, stream));
  return stream.Record(running.event(Moment::kDownloaded));
}

// Hands each frame to whatever its segment ends at, and then finishes those that go no further.
void Executor::SendOnward(Frames frames) {
  std::map<Batcher*, Batcher::Batch> calls;
  for (std::unique_ptr<RunningFrame>& running : frames) {
    Batcher* batcher = nullptr;
    HistoryStation* station = nullptr;
    Attempt(*running, [&]() -> absl::Status {
      if (const std::optional<NetworkCall>& call = running->segment().network_call) {
        PrepareCall(*running, *call);
        BEV_ASSIGN_OR_RETURN(batcher, BatcherFor(*call->network));
      } else if (running->segment().awaits_turn) {
        BEV_ASSIGN_OR_RETURN(station, HistoryStationFor(*running->frame().model));
      }
      return absl::OkStatus();
    });
    if (batcher != nullptr) {
      calls[batcher].push_back(std::move(running));
    } else if (station != nullptr) {
      AwaitTurn(*station, std::move(running));
    }
  }
  for (auto& [batcher, batch] : calls) batcher->Submit(std::move(batch));
  for (std::unique_ptr<RunningFrame>& running : frames) {
    if (running) Finish(std::move(running));
  }
}

void Executor::AwaitTurn(HistoryStation& station, std::unique_ptr<RunningFrame> running) {
  running->heartbeat.Pause();
  Turn& turn = *running->admitted.job.turn;
  Worker::Task take_turn = [this, &station, running = std::move(running)]() mutable {
    TakeTurn(station, std::move(running));
  };
  turn.WhenDue([&station, task = std::move(take_turn)]() mutable {
    station.worker().Post(std::move(task));
  });
}

void Executor::Resume(Stream& stream, Batcher::Batch batch, const absl::Status& status) {
  const absl::Status bound = context_.backend.BindThread();
  Frames frames;
  for (std::unique_ptr<Batcher::Call>& call : batch) {
    RunningFrame& running = *frames.emplace_back(static_cast<RunningFrame*>(call.release()));
    Attempt(running, [&]() -> absl::Status {
      running.Use(stream);
      if (!bound.ok()) return DeviceLost(bound);
      // NOLINTNEXTLINE(bugprone-unchecked-optional-access): that call is how it got here
      if (!status.ok())
        return Within(absl::StrCat(running.segment().network_call->role, " failed: "), status);
      if (running.stages.back() == Stage::kEncode)
        running.encoder_batch_frames = static_cast<int>(batch.size());
      return EnqueueNextSegment(running, stream, *running.done);
    });
  }
  SendOnward(std::move(frames));
}

void Executor::TakeTurn(HistoryStation& station, std::unique_ptr<RunningFrame> running) {
  running->heartbeat.Beat();
  Attempt(*running, [&] {
    Stream& stream = running->Use(station.stream());
    if (const absl::Status bound = context_.backend.BindThread(); !bound.ok())
      return DeviceLost(bound);
    BEV_RETURN_IF_ERROR(station.BeginTurn(*running));
    return EnqueueNextSegment(*running, stream, running->event(Moment::kSegmentEnded));
  });
  Frames one;
  one.push_back(std::move(running));
  SendOnward(std::move(one));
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
  Attempt(*running, [&]() -> absl::Status {
    BEV_RETURN_IF_ERROR(running->event(Moment::kDownloaded).WaitEagerly());
    if (running->new_plan) plans_.Offer(std::move(running->plan_key), running->plan);
    BEV_RETURN_IF_ERROR(CheckFlags(running->frame(), running->events->flags()));
    result = MakeResult(*running, context_.backend, *epoch_);
    if (result.ok() && running->history.kept) HistoryStation::Keep(*running, *result);
    return result.status();
  });
  if (!running->status.ok()) result = Recover(*running);

  Job& job = running->admitted.job;
  // If the watchdog has answered the frame, it has no callback.
  if (Job::Done done = context_.in_flight.End(&running->heartbeat)) job.done = std::move(done);
  const bool runs_again = job.done && Is(Failure::kSuspectJpeg, result.status());
  job.decode_on_host = runs_again;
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
  for (Stream* stream : running.streams_used) {
    if (!stream->Synchronise().ok()) return DeviceLost(failure);
  }
  return failure;
}

void Executor::ReturnStaging(RunningFrame& running) const {
  context_.staging_buffers.Return(running.staging_bytes, std::move(running.staging));
}

absl::StatusOr<Batcher*> Executor::BatcherFor(Network& network) {
  const MutexLock lock(mutex_);
  std::unique_ptr<NetworkStation>& station = stations_[&network];
  if (station) return station->batcher.get();

  auto made = std::make_unique<NetworkStation>();
  BEV_ASSIGN_OR_RETURN(made->stream, context_.backend.CreateStream(context_.threads));
  Batcher::Options options;
  for (std::unique_ptr<Event>& event : options.events) {
    BEV_ASSIGN_OR_RETURN(event, context_.backend.CreateEvent());
  }
  options.bind_thread = [this] { return context_.backend.BindThread(); };
  options.on_enqueued = [this, &station = *made](Batcher::Batch batch, absl::Status status) {
    station.worker.Post(
        [this, &station, batch = std::move(batch), status = std::move(status)]() mutable {
          Resume(*station.stream, std::move(batch), status);
        });
  };
  made->batcher = std::make_unique<Batcher>(network, std::move(options));
  station = std::move(made);
  return station->batcher.get();
}

absl::StatusOr<HistoryStation*> Executor::HistoryStationFor(const Model& model) {
  const MutexLock lock(mutex_);
  std::unique_ptr<HistoryStation>& station = history_stations_[&model];
  if (!station) {
    BEV_ASSIGN_OR_RETURN(
        station, HistoryStation::Create(context_.backend, context_.threads, history_budget_));
  }
  return station.get();
}

void Executor::Forget(const Model& model) {
  // They are destroyed once the lock is free, since a worker that has just answered takes it.
  std::vector<decltype(stations_)::node_type> stations;
  decltype(history_stations_)::node_type history_station;
  const MutexLock lock(mutex_);
  for (const Network* network : NetworksOf(model, context_.device))
    stations.push_back(stations_.extract(network));
  history_station = history_stations_.extract(&model);
}

absl::StatusOr<std::unique_ptr<Executor>> Executor::Create(Context context,
                                                           int64_t plan_cache_bytes, int frames) {
  std::unique_ptr<Executor> executor(new Executor(std::move(context), plan_cache_bytes));
  Backend& backend = executor->context_.backend;
  BEV_ASSIGN_OR_RETURN(const std::unique_ptr<Stream> stream,
                       backend.CreateStream(executor->context_.threads));
  BEV_ASSIGN_OR_RETURN(executor->epoch_, backend.CreateEvent());
  BEV_RETURN_IF_ERROR(stream->Record(*executor->epoch_));
  BEV_RETURN_IF_ERROR(executor->epoch_->Wait());
  const MutexLock lock(executor->mutex_);
  for (int i = 0; i < frames; ++i) {
    BEV_ASSIGN_OR_RETURN(executor->idle_events_.emplace_back(), FrameEvents::Create(backend));
  }
  return executor;
}

Executor::~Executor() {
  const MutexLock lock(mutex_);
  while (frames_ > 0) frame_finished_.Wait(mutex_);
}

}  // namespace bevserve

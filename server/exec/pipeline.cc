#include "server/exec/pipeline.h"

#include <malloc.h>

#include <algorithm>

#include "kernels/status_macros.h"
#include "server/core/failure.h"
#include "server/exec/self_test.h"
#include "server/steps/build_program.h"

namespace bevserve {
namespace {

// A protobuf message must stay under 2 GiB.
constexpr int64_t kLargestReply = 1920 * kMiB;

// Memory that large frames grew is given back, but the usual frames' is kept, to spare them faults.
constexpr int64_t kKeptBytes = 128 * kMiB;
constexpr std::chrono::seconds kKeptFor{5};

// Beyond the frames that are being loaded, a network that batches needs a batch that runs, one that
// is enqueued behind it, and one on its way out.
constexpr int kBatchesUnderWay = 3;

int64_t PoolBytesForFrames(const Backend& backend) {
  const DeviceMemory memory = backend.memory();
  return memory.limit - memory.for_sequences;
}

// Plans share a GPU's pool with frames, which a full cache must not starve.
int64_t PlanCacheBytes(const Backend& backend, const PipelineOptions& options) {
  if (backend.is_host()) return options.plan_cache_bytes;
  return std::min(options.plan_cache_bytes, PoolBytesForFrames(backend) / 4);
}

// What frames may be charged on each device. An eighth of the pool is left for fragmentation.
std::vector<int64_t> DeviceBudgets(const Backends& backends, const PipelineOptions& options) {
  std::vector<int64_t> budgets;
  for (const std::unique_ptr<Backend>& backend : backends)
    budgets.push_back(backend->is_host() ? 0
                                         : PoolBytesForFrames(*backend) / 8 * 7 -
                                               PlanCacheBytes(*backend, options));
  return budgets;
}

}  // namespace

Pipeline::Pipeline(Backends backends, PipelineOptions options)
    : backends_(std::move(backends)),
      options_(std::move(options)),
      video_(
          std::make_shared<VideoDecoders>(backends_, options_.video, options_.queue.input_bytes)),
      threads_(options_.threads > 0 ? options_.threads : cpu::AvailableCores()),
      staging_buffers_(*backends_[0]),
      queue_(std::make_shared<FrameQueue>(
          options_.queue, DeviceBudgets(backends_, options_),
          std::chrono::microseconds(backends_[0]->is_host() ? 0 : options_.poll_microseconds))),
      // A reply may hold its lease for longer than the pipeline lasts.
      outputs_(std::make_shared<OutputPool>(*backends_[0], options_.output_bytes,
                                            [queue = std::weak_ptr(queue_)] {
                                              if (const auto live = queue.lock()) live->NoteRoom();
                                            })) {}

absl::StatusOr<std::unique_ptr<Pipeline>> Pipeline::Create(std::unique_ptr<Backend> backend,
                                                           PipelineOptions options) {
  Backends backends;
  backends.push_back(std::move(backend));
  return Create(std::move(backends), std::move(options));
}

absl::StatusOr<std::unique_ptr<Pipeline>> Pipeline::Create(Backends backends,
                                                           PipelineOptions options) {
  std::unique_ptr<Pipeline> pipeline(new Pipeline(std::move(backends), std::move(options)));
  Pipeline& self = *pipeline;
  for (size_t index = 0; index < self.backends_.size(); ++index)
    BEV_RETURN_IF_ERROR(self.AddDevice(index));
  for (size_t index = 0; index < self.devices_.size(); ++index) {
    const Device& device = self.devices_[index];
    for (const std::unique_ptr<Lane>& lane : device.lanes) {
      const SlotKind kind{index, device.lanes.size() > 1 && lane == device.lanes.back()};
      for (const std::unique_ptr<Slot>& slot : lane->slots)
        self.slot_threads_.emplace_back(
            [&self, &device, &slot, kind] { self.Serve(*device.executor, *slot, kind); });
    }
  }
  self.WatchForHangs();
  self.trimmer_.emplace(std::chrono::seconds(1), [&self] { self.GiveBackMemory(); });
  return pipeline;
}

absl::Status Pipeline::AddDevice(size_t index) {
  Backend& backend = *backends_[index];
  BEV_RETURN_IF_ERROR(backend.BindThread());
  Device& device = devices_.emplace_back();
  device.resources = std::make_unique<DeviceResources>(backend, index, options_.steps,
                                                       PlanCacheBytes(backend, options_));
  for (int i = 0; i < options_.lanes; ++i) {
    BEV_ASSIGN_OR_RETURN(device.lanes.emplace_back(),
                         Lane::Create(*device.resources, options_.slots_per_lane, threads_));
    BEV_RETURN_IF_ERROR(
        Within(absl::StrCat("the self-test failed on lane ", index * options_.lanes + i, ": "),
               SelfTest(*device.resources, threads_, *device.lanes.back(), options_.warm_jpeg)));
  }
  const auto on_finished = [this](const Model* model, const absl::Status& status) {
    queue_->NoteFinished(model);
    if (Is(Failure::kDeviceLost, status)) Abandon(status);
  };
  const Executor::Context context{backend,
                                  *device.resources,
                                  threads_,
                                  staging_buffers_,
                                  in_flight_,
                                  [this] { return queue_->uncharged_work_bytes(); },
                                  on_finished,
                                  [this](AdmittedJob job) { queue_->PushAgain(std::move(job)); },
                                  options_.history_bytes};
  BEV_ASSIGN_OR_RETURN(
      device.executor,
      Executor::Create(context, kBatchesUnderWay * options_.lanes * options_.slots_per_lane));
  return absl::OkStatus();
}

Pipeline::~Pipeline() {
  queue_->Close(absl::UnavailableError("the server is shutting down"));
  for (std::thread& thread : slot_threads_) thread.join();
}

int64_t Pipeline::max_reply_bytes() const { return std::min(options_.output_bytes, kLargestReply); }

absl::Status Pipeline::CheckBytes(const BatchBytes& bytes) const {
  if (bytes.inputs > options_.queue.input_bytes) {
    return Invalid("inputs: they take ", bytes.inputs,
                   " bytes, and the server's --queue-mib allows ", options_.queue.input_bytes);
  }
  if (const int64_t cost = OutputPool::Cost(bytes.replies); cost > max_reply_bytes()) {
    return Invalid("outputs: they take ", cost, " bytes, and a reply may have ", max_reply_bytes(),
                   "; send fewer frames or channels, ask for fp16, or raise --output-pool-mib");
  }
  return absl::OkStatus();
}

int Pipeline::MostRunning(const Program& program) const {
  int in_a_batch = 0;
  for (const Segment& segment : program.segments) {
    const std::optional<NetworkCall>& call = segment.network_call;
    if (call && call->may_share && call->network->merges_callers())
      in_a_batch = std::max(in_a_batch, call->network->batch_sizes().back() / call->rows);
  }
  return (options_.lanes * options_.slots_per_lane + kBatchesUnderWay * in_a_batch) *
         static_cast<int>(backends_.size());
}

absl::Status Pipeline::Prepare(Job& job) const {
  BEV_RETURN_IF_ERROR(CheckBytes(BatchBytes(std::span(&job, 1))));
  Program program = BuildProgram(job.frame, resources(0));
  job.needs = {program.host_bytes, program.device_bytes, MostRunning(program)};
  if (backends_[0]->is_host()) job.needs.host_bytes += std::exchange(job.needs.device_bytes, 0);
  if (job.needs.host_bytes > options_.queue.work_bytes) {
    return absl::ResourceExhaustedError(absl::StrCat(
        "the frame may need ", job.needs.host_bytes / kMiB + 1,
        " MiB of working memory, and the server's --work-mib is ", options_.queue.work_bytes / kMiB,
        "; send fewer or smaller images, or raise it"));
  }
  job.program = std::move(program);
  return absl::OkStatus();
}

absl::Status Pipeline::TrySubmit(std::vector<Job>& jobs, Admission admission) {
  if (std::ssize(jobs) > options_.queue.frames) {
    return Invalid("frames: got ", jobs.size(), "; the queue holds ", options_.queue.frames);
  }
  for (Job& job : jobs) {
    if (!job.program) BEV_RETURN_IF_ERROR(Prepare(job));
  }
  const BatchBytes bytes(jobs);
  BEV_RETURN_IF_ERROR(CheckBytes(bytes));
  return queue_->TryPush(jobs, bytes, *outputs_, std::move(admission));
}

void Pipeline::Forget(const Model& model) {
  for (const Device& device : devices_) device.executor->Forget(model);
}

void Pipeline::Serve(Executor& executor, Slot& slot, SlotKind kind) {
  while (std::optional<AdmittedJob> next = queue_->Pop(kind)) {
    const bool is_large = next->host_memory.bytes() > kKeptBytes;
    executor.Run(slot, *std::move(next));
    if (is_large) heap_grew_ = true;
  }
}

void Pipeline::WatchForHangs() {
  double limit = options_.lane_timeout_seconds;
  if (limit == 0) limit = backends_[0]->is_host() ? 600 : 30;
  watchdog_.emplace(std::chrono::duration<double>(limit / 10), [this, limit] {
    if (in_flight_.LongestSecondsWithoutProgress() <= limit) return;
    Abandon(Fail(Failure::kDeviceLost,
                 absl::StrCat("a lane has hung: a frame has made no progress for ", limit,
                              " s (--lane-timeout-seconds)")));
  });
}

void Pipeline::GiveBackMemory() {
  for (BufferCache* buffers : {&staging_buffers_, &outputs_->buffers()})
    buffers->Trim(kKeptBytes, Clock::now() - kKeptFor);
  video_->Trim();
  // Small kept frames are on the heap of their model's thread, where no other model would use them.
  int64_t history_bytes = 0;
  for (const Device& device : devices_) history_bytes += device.executor->state_bytes();
  const bool history_fell = std::exchange(last_history_bytes_, history_bytes) > history_bytes;
  if (heap_grew_.exchange(false) || (history_fell && backends_[0]->is_host())) malloc_trim(0);
}

void Pipeline::Abandon(const absl::Status& cause) {
  std::optional<std::vector<Job::Done>> running = in_flight_.Abandon(cause);
  if (!running) return;
  if (options_.on_device_lost) options_.on_device_lost(cause);
  queue_->Close(cause);
  for (Job::Done& done : *running) done(cause);
  for (Job& queued : queue_->TakeAll()) queued.done(cause);
}

PipelineStats Pipeline::stats() const {
  const BufferCache::Stats staging = staging_buffers_.stats();
  PipelineStats stats{.queue = queue_->stats(),
                      .outputs = outputs_->stats(),
                      .input_bytes = staging.allocated_bytes,
                      .input_allocations = staging.allocations};
  for (size_t index = 0; index < devices_.size(); ++index) {
    const PlanCache::Stats plans = devices_[index].resources->plans.stats();
    const DeviceMemory memory = backends_[index]->memory();
    stats.plans = {stats.plans.hits + plans.hits, stats.plans.misses + plans.misses,
                   stats.plans.plans + plans.plans, stats.plans.bytes + plans.bytes};
    stats.device = {stats.device.used + memory.used, stats.device.reserved + memory.reserved,
                    stats.device.limit + memory.limit};
    stats.history_bytes += devices_[index].executor->state_bytes();
    for (const std::unique_ptr<Lane>& lane : devices_[index].lanes) {
      LaneStats& total = stats.lanes.emplace_back();
      for (const std::unique_ptr<Slot>& slot : lane->slots) {
        total.busy_slots += slot->timer.busy() ? 1 : 0;
        total.busy_seconds += slot->timer.busy_seconds() / options_.slots_per_lane;
      }
    }
  }
  return stats;
}

}  // namespace bevserve

#include "server/pipeline/pipeline.h"

#include <algorithm>
#include <array>

#include "kernels/status_macros.h"
#include "server/pipeline/self_test.h"
#include "server/pipeline/staging.h"

namespace bevserve {
namespace {

// A protobuf message must stay under 2 GiB.
constexpr int64_t kLargestReply = 1920 * kMiB;

// Plans share a GPU's pool with frames, which a full cache must not starve.
int64_t PlanCacheBytes(const Backend& backend, const PipelineOptions& options) {
  const int64_t pool = backend.memory().limit;
  return pool == 0 ? options.plan_cache_bytes : std::min(options.plan_cache_bytes, pool / 4);
}

}  // namespace

Pipeline::Pipeline(std::unique_ptr<Backend> backend, PipelineOptions options)
    : backend_(std::move(backend)),
      options_(std::move(options)),
      threads_(options_.threads > 0 ? options_.threads : cpu::AvailableCores()),
      plans_(PlanCacheBytes(*backend_, options_)),
      queue_(std::make_shared<FrameQueue>(options_.queue)),
      // A reply may hold its lease for longer than the pipeline lasts.
      outputs_(std::make_shared<OutputPool>(*backend_, options_.output_bytes,
                                            [queue = std::weak_ptr(queue_)] {
                                              if (const auto live = queue.lock()) live->NoteRoom();
                                            })) {}

absl::StatusOr<std::unique_ptr<Pipeline>> Pipeline::Create(std::unique_ptr<Backend> backend,
                                                           PipelineOptions options) {
  std::unique_ptr<Pipeline> pipeline(new Pipeline(std::move(backend), std::move(options)));
  Pipeline& self = *pipeline;
  for (int lane = 0; lane < self.options_.lanes; ++lane) {
    BEV_ASSIGN_OR_RETURN(auto slots,
                         self.backend_->CreateLane(self.options_.slots_per_lane, self.threads_));
    for (std::unique_ptr<Slot>& slot : slots) {
      self.runners_.push_back(
          std::make_unique<SlotRunner>(*self.backend_, self.threads_, lane, std::move(slot)));
      BEV_RETURN_IF_ERROR(
          Within(absl::StrCat("the self-test failed on lane ", lane, ": "),
                 SelfTest(*self.backend_, *self.runners_.back(), self.options_.warm_jpeg)));
    }
  }
  for (const auto& runner : self.runners_) {
    self.workers_.emplace_back([&self, &runner] { self.Serve(*runner); });
  }
  return pipeline;
}

Pipeline::~Pipeline() {
  queue_->Close();
  for (std::thread& worker : workers_) worker.join();
}

int64_t Pipeline::max_reply_bytes() const { return std::min(options_.output_bytes, kLargestReply); }

absl::Status Pipeline::CheckBytes(int64_t input_bytes, std::span<const int64_t> reply_bytes) const {
  if (input_bytes > options_.queue.input_bytes) {
    return Invalid("inputs: they take ", input_bytes,
                   " bytes, and the server's --queue-mib allows ", options_.queue.input_bytes);
  }
  if (const int64_t cost = OutputPool::Cost(reply_bytes); cost > max_reply_bytes()) {
    return Invalid("outputs: they take ", cost, " bytes, and a reply may have ", max_reply_bytes(),
                   "; send fewer frames or channels, ask for fp16, or raise --output-pool-mib");
  }
  return absl::OkStatus();
}

absl::Status Pipeline::CheckFits(const Frame& frame) const {
  if (const int64_t bytes = StagedBytes(frame); bytes > kMaxFrameBytes) {
    return Invalid("inputs: they take ", bytes, " bytes once decoded; the limit is ",
                   kMaxFrameBytes);
  }
  return CheckBytes(frame.payload_bytes(), std::array{frame.reply_bytes()});
}

absl::Status Pipeline::TrySubmit(std::vector<Job>& jobs, std::function<void()> on_room) {
  if (std::ssize(jobs) > options_.queue.frames) {
    return Invalid("frames: got ", jobs.size(), "; the queue holds ", options_.queue.frames);
  }
  int64_t input_bytes = 0;
  std::vector<int64_t> reply_bytes;
  for (const Job& job : jobs) {
    BEV_RETURN_IF_ERROR(CheckFits(job.frame));
    input_bytes += job.frame.payload_bytes();
    reply_bytes.push_back(job.frame.reply_bytes());
  }
  BEV_RETURN_IF_ERROR(CheckBytes(input_bytes, reply_bytes));
  return queue_->TryPush(jobs, *outputs_, std::move(on_room));
}

void Pipeline::Serve(SlotRunner& runner) {
  while (std::optional<AdmittedJob> next = queue_->Pop()) {
    absl::StatusOr<FrameResult> result = Answer(runner, next->job, std::move(next->output));
    if (absl::IsUnavailable(result.status()) && options_.on_device_lost) {
      options_.on_device_lost(result.status());
    }
    next->job.done(std::move(result));
  }
}

absl::StatusOr<FrameResult> Pipeline::Answer(SlotRunner& runner, const Job& job,
                                             OutputLease output) {
  if (job.cancelled && *job.cancelled) return absl::CancelledError("the call was cancelled");
  if (Clock::now() >= job.deadline) {
    return absl::DeadlineExceededError("the deadline passed while the frame was queued");
  }
  const double queued = SecondsSince(job.received);
  BEV_ASSIGN_OR_RETURN(FrameResult result, runner.Process(job.frame, std::move(output), plans_));
  result.times[Stage::kQueue] = queued;
  return result;
}

PipelineStats Pipeline::stats() const {
  PipelineStats stats{.queue = queue_->stats(),
                      .lanes = std::vector<LaneStats>(options_.lanes),
                      .plans = plans_.stats(),
                      .outputs = outputs_->stats(),
                      .device = backend_->memory()};
  for (const auto& runner : runners_) {
    const SlotRunner::Stats slot = runner->stats();
    LaneStats& lane = stats.lanes[runner->lane()];
    lane.busy_slots += slot.busy ? 1 : 0;
    lane.busy_seconds += slot.busy_seconds / options_.slots_per_lane;
    stats.input_bytes += slot.input_bytes;
    stats.input_allocations += slot.allocations;
  }
  return stats;
}

}  // namespace bevserve

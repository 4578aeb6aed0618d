#include "server/steps/program_builder.h"

#include <utility>
#include "absl/strings/str_cat.h"

namespace bevserve {

ProgramBuilder::ProgramBuilder(const Frame& frame, const Backend& backend)
    : frame_(frame), backend_(backend) {
  program_.segments.emplace_back();
}

Buffer ProgramBuilder::Reserve(int64_t bytes) {
  const Buffer buffer{Buffer::Space::kDevice, program_.block_bytes};
  program_.block_bytes += Padded(bytes);
  return bytes == 0 ? Buffer() : buffer;
}

Buffer ProgramBuilder::Reserve(KernelMemory memory) {
  program_.device_bytes += memory.internal;
  return Reserve(memory.scratch);
}

Buffer ProgramBuilder::ReserveOutput(const Output* output, int64_t bytes) {
  if (output == nullptr) return Reserve(bytes);
  // The CPU can compute into the reply, unless the client could see it there before every check has
  // passed.
  const bool is_reordered = IsByCamera(output->kind) && !frame_.request_order.empty();
  if (backend_.is_host() && !frame_.shared_reply && !output->packing && !is_reordered)
    return {Buffer::Space::kReply, output->offset};
  return pending_outputs_.emplace_back(output, Reserve(output->spec.bytes())).buffer;
}

InputPlace ProgramBuilder::ReserveInput(int64_t bytes, const Payload* in_place) {
  Buffer host{Buffer::Space::kStaging, staging_bytes_};
  if (in_place == nullptr) {
    staging_bytes_ += Padded(bytes);
  } else {
    host = {Buffer::Space::kShared, 0,
            reinterpret_cast<const std::byte*>(in_place->data.TryFlat().value_or("").data())};
  }
  return {host, backend_.is_host() ? host : Reserve(bytes)};
}

Buffer ProgramBuilder::ReserveKept(int64_t bytes, std::string_view format) {
  HistoryNeeds& needs = program_.history;
  absl::StrAppend(&needs.kept_format, bytes, " bytes of ", format, "; ");
  return {Buffer::Space::kKept, std::exchange(needs.kept_bytes, needs.kept_bytes + Padded(bytes))};
}

void ProgramBuilder::PlanFrame(PoolKernel kernel) {
  program_.pool_kernel = kernel;
  program_.device_bytes += backend_.PlanBytes(frame_.projection, kernel);
}

void ProgramBuilder::PlanEarlierFrames(PoolKernel kernel, int places) {
  program_.history.pool_kernel = kernel;
  program_.device_bytes += places * backend_.PlanBytes(WidestProjection(), kernel);
}

Projection ProgramBuilder::WidestProjection() const {
  Projection widest = frame_.projection;
  widest.shape.cameras = frame_.most_cameras();
  widest.cameras.resize(widest.shape.cameras, frame_.projection.cameras.front());
  return widest;
}

void ProgramBuilder::SetLoader(Loader load, bool host_works_first) {
  program_.load = std::move(load);
  program_.host_works_first = host_works_first;
}

void ProgramBuilder::AddStep(Step::EnqueueAsync enqueue_async) {
  std::vector<Step>& steps =
      stage_ == Stage::kDownload ? program_.reply : program_.segments.back().steps;
  steps.push_back({stage_, std::move(enqueue_async)});
}

void ProgramBuilder::AddNetworkCall(NetworkCall call) {
  call.stage = stage_;
  program_.segments.back().network_call = std::move(call);
  program_.segments.emplace_back();
}

void ProgramBuilder::AwaitTurn() {
  if (std::ranges::any_of(program_.segments, &Segment::awaits_turn)) return;
  // An empty step starts the stage, so that the wait is timed under it.
  AddStep([](const StepContext&) { return absl::OkStatus(); });
  program_.segments.back().awaits_turn = true;
  program_.segments.emplace_back();
}

Program ProgramBuilder::Finish() && {
  program_.device_bytes += program_.block_bytes + program_.history.kept_bytes;
  program_.host_bytes += SizeClass(staging_bytes_);
  return std::move(program_);
}

}  // namespace bevserve

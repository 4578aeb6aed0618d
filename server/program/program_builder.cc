#include "server/program/program_builder.h"

#include <utility>

namespace bevserve {

ProgramBuilder::ProgramBuilder(const Frame& frame, const Backend& backend,
                               const DeviceResources& resources)
    : frame_(frame), backend_(backend), resources_(resources) {
  program_.segments.emplace_back();
}

Buffer ProgramBuilder::Reserve(int64_t bytes) {
  const Buffer buffer{Buffer::Space::kDevice, program_.block_bytes};
  program_.block_bytes += Padded(bytes);
  return bytes == 0 ? Buffer() : buffer;
}

Buffer ProgramBuilder::Reserve(KernelMemory memory) {
  ChargeDevice(memory.internal);
  return Reserve(memory.scratch);
}

Buffer ProgramBuilder::ReserveOutput(const Output* output, int64_t bytes) {
  if (output == nullptr) return Reserve(bytes);
  // The CPU can compute into the reply, unless the client could see it there before every check has
  // passed.
  const bool is_reordered = output->origin == Origin::kEncoder && !frame_.request_order.empty();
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

void ProgramBuilder::SetLoader(Loader load, bool host_works_first) {
  program_.load = std::move(load);
  program_.host_works_first = host_works_first;
}

void ProgramBuilder::BesideLoading(Action<SlotContext> start, Action<SlotContext> leave_slot) {
  program_.beside_loading.push_back(std::move(start));
  program_.leaving_slot.push_back(std::move(leave_slot));
}

void ProgramBuilder::AddStep(Action<StepContext> enqueue_async) {
  std::vector<Step>& steps =
      stage_ == Stage::kDownload ? program_.reply : program_.segments.back().steps;
  steps.push_back({stage_, std::move(enqueue_async)});
}

void ProgramBuilder::AddNetworkCall(NetworkCall call) {
  call.stage = stage_;
  program_.segments.back().network_call = std::move(call);
  program_.segments.emplace_back();
}

void ProgramBuilder::AwaitTurn(Action<TurnContext> begin) {
  program_.at_turn.push_back(std::move(begin));
  if (program_.at_turn.size() > 1) return;
  // An empty step starts the stage, so that the wait is timed under it.
  AddStep([](const StepContext&) { return absl::OkStatus(); });
  program_.segments.back().awaits_turn = true;
  program_.segments.emplace_back();
}

Program ProgramBuilder::Finish() && {
  program_.device_bytes += program_.block_bytes;
  program_.host_bytes += SizeClass(staging_bytes_);
  return std::move(program_);
}

}  // namespace bevserve

#pragma once

#include <cstdint>
#include <utility>
#include <vector>

#include "server/program/program.h"

namespace bevserve {

// Where an input is on the host, and where the kernels read it. On the CPU they are the same.
struct InputPlace {
  Buffer host;
  Buffer device;
};

// An output that a step leaves on the device.
struct PendingOutput {
  const Output* output = nullptr;
  Buffer buffer;
};

// The device memory that a kernel needs beside its inputs and outputs.
struct KernelMemory {
  int64_t scratch = 0;   // that its caller provides
  int64_t internal = 0;  // that it takes for itself
};

// What each step is set up against: from the shapes of its inputs, a step reserves the memory that
// it needs, and adds its work. Nothing is allocated on the device yet. That work must not keep
// references to the builder, or to its frame.
class ProgramBuilder {
 public:
  ProgramBuilder(const Frame& frame, const Backend& backend, const DeviceResources& resources);

  const Frame& frame() const { return frame_; }
  const Backend& backend() const { return backend_; }
  const DeviceResources& resources() const { return resources_; }

  // Device memory that lasts until the frame ends.
  Buffer Reserve(int64_t bytes);
  // Returns the scratch.
  Buffer Reserve(KernelMemory memory);
  // Room for an output, or for `bytes` if `output` is null since the client did not ask to see it.
  Buffer ReserveOutput(const Output* output, int64_t bytes = 0);
  // With `in_place`, the host's side is that shared payload, and takes no staging memory.
  InputPlace ReserveInput(int64_t bytes, const Payload* in_place = nullptr);
  // T is made of int32_t.
  template <typename T>
  Buffer ReserveFlags() {
    return {Buffer::Space::kFlags, (program_.flag_bytes += sizeof(T)) - int64_t{sizeof(T)}};
  }
  StepEvent ReserveEvent() { return {program_.step_events++}; }
  // Memory that a step allocates for itself.
  void ChargeHost(int64_t bytes) { program_.host_bytes += bytes; }
  void ChargeDevice(int64_t bytes) { program_.device_bytes += bytes; }
  // What steps find out as the frame runs, and hand to later ones. Its address never changes.
  ByType<StepData>& data() { return program_.data; }

  int64_t staging_bytes() const { return staging_bytes_; }
  const std::vector<PendingOutput>& pending_outputs() const { return pending_outputs_; }

  // The steps and calls that follow are timed under this stage. Stage::kDownload's are the reply.
  void BeginStage(Stage stage) { stage_ = stage; }
  void AddStep(Action<StepContext> enqueue_async);
  // Ends the segment.
  void AddNetworkCall(NetworkCall call);
  // The steps that follow may use the sequence's state. The first call ends the segment.
  void AwaitTurn(Action<TurnContext> begin);

  // Program says when each of these runs.
  void SetLoader(Loader load, bool host_works_first);
  void BesideLoading(Action<SlotContext> start, Action<SlotContext> leave_slot);
  void AddHostCheck(FrameCheck check) { program_.host_checks.push_back(std::move(check)); }
  void AddDeviceCheck(FrameCheck check) { program_.device_checks.push_back(std::move(check)); }
  void AddReport(Report report) { program_.reports.push_back(std::move(report)); }
  void AddCommit(Commit commit) { program_.commits.push_back(std::move(commit)); }

  Program Finish() &&;

 private:
  const Frame& frame_;
  const Backend& backend_;
  const DeviceResources& resources_;
  Program program_;
  Stage stage_ = Stage::kEncode;
  int64_t staging_bytes_ = 0;
  std::vector<PendingOutput> pending_outputs_;
};

}  // namespace bevserve

#pragma once

#include <cstdint>
#include <vector>

#include "server/steps/program.h"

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

// What each step is set up against. It allocates nothing on the device. The steps must not keep
// references to it, or to its frame.
class ProgramBuilder {
 public:
  ProgramBuilder(const Frame& frame, const Backend& backend);

  const Frame& frame() const { return frame_; }
  const Backend& backend() const { return backend_; }

  // Device memory that lasts until the frame ends.
  Buffer Reserve(int64_t bytes);
  // Returns the scratch.
  Buffer Reserve(KernelMemory memory);
  // Room for an output, or for `bytes` if `output` is null since the client did not ask to see it.
  Buffer ReserveOutput(const Output* output, int64_t bytes = 0);
  // With `in_place`, the host's side is that shared payload, and takes no staging memory.
  InputPlace ReserveInput(int64_t bytes, const Payload* in_place = nullptr);
  // Device memory for later frames to read. `format` tells it from others of the same size. What
  // has a row for each camera needs room for Frame::most_cameras(), so that all frames lie alike.
  Buffer ReserveKept(int64_t bytes, std::string_view format);
  // Asks for StepContext::plan.
  void PlanFrame(PoolKernel kernel);
  // Asks for EarlierFrame::plan, for this many places.
  void PlanEarlierFrames(PoolKernel kernel, int places);
  // Host memory that loading takes for itself.
  void ChargeHost(int64_t bytes) { program_.host_bytes += bytes; }

  // The frame's projection, with stand-ins for its missing cameras. No earlier frame's is larger.
  Projection WidestProjection() const;
  PoolKernel pool_kernel() const { return program_.pool_kernel; }
  int64_t staging_bytes() const { return staging_bytes_; }
  const std::vector<PendingOutput>& pending_outputs() const { return pending_outputs_; }

  void SetLoader(Loader load, bool host_works_first);
  // The steps and calls that follow are timed under this stage. Stage::kDownload's are the reply.
  void BeginStage(Stage stage) { stage_ = stage; }
  void AddStep(Step::EnqueueAsync enqueue_async);
  // Ends the segment.
  void AddNetworkCall(NetworkCall call);
  // The steps that follow may use Space::kKept and the earlier frames. The first call ends the
  // segment.
  void AwaitTurn();

  Program Finish() &&;

 private:
  const Frame& frame_;
  const Backend& backend_;
  Program program_;
  Stage stage_ = Stage::kEncode;
  int64_t staging_bytes_ = 0;
  std::vector<PendingOutput> pending_outputs_;
};

}  // namespace bevserve

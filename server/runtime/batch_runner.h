#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "server/device/workspace.h"
#include "server/runtime/session.h"

namespace bevserve {

// For each of a network's inputs or outputs, whether an axis of 1 stands before its rows, as in
// [1,N,3,H,W]. That changes no byte, so only the runtime is told of it. Empty if none has one.
using FrameAxes = std::vector<bool>;

// A session and the buffers that it runs on. They never move, so a runtime can record each batch
// size once as a CUDA graph. For one thread at a time.
class BatchRunner {
 public:
  // `inputs` describe one row each. The buffers hold `most_rows`.
  static absl::StatusOr<BatchRunner> Create(std::unique_ptr<Workspace> workspace,
                                            std::unique_ptr<Session> session,
                                            std::vector<TensorSpec> inputs, int most_rows,
                                            FrameAxes frame_axes = {});

  // Finds whether the network runs at this size, with outputs like those at the other sizes. It
  // runs once, on zeros, and waits; later calls give the same answer.
  absl::Status Probe(int batch_size);

  // Runs the first rows of the input buffers, at a size that passed Probe(). The outputs are zeroed
  // first, so what a runtime leaves unwritten is never from an earlier run. On a GPU it only
  // enqueues the work.
  absl::Status RunAsync(int batch_size);

  absl::Status ZeroInputsAsync(int first_row, int rows);

  // The start of an error message: "given fp16 [6, 3, 256, 704]: ".
  std::string ErrorPrefix(int batch_size) const;

  // For one row each. The outputs are known once a Probe() has passed. If `most_rows` is 1, they
  // need have no batch axis.
  const std::vector<TensorSpec>& inputs() const { return inputs_; }
  const std::vector<TensorSpec>& outputs() const { return outputs_; }

  // Where a row is in the workspace's memory.
  std::byte* input_row(size_t input, int row) const {
    return input_buffers_[input] + row * inputs_[input].bytes();
  }
  const std::byte* output_row(size_t output, int row) const {
    return output_buffers_[output] + row * outputs_[output].bytes();
  }

  Workspace& workspace() const { return *workspace_; }
  bool on_host() const { return workspace_->runtime_stream() == nullptr; }

 private:
  BatchRunner() = default;
  bool takes_frame_axis() const { return !input_frame_axes_.empty() && input_frame_axes_[0]; }
  std::vector<BoundTensor> BindInputs(int batch_size) const;
  FrameAxes TakeFrameAxes(std::vector<TensorSpec>& outputs, int batch_size) const;
  absl::Status ProbeOutputs(int batch_size);
  absl::Status AllocateOutputs(std::vector<TensorSpec> rows);

  std::unique_ptr<Workspace> workspace_;
  std::unique_ptr<Session> session_;
  int most_rows_ = 0;
  std::map<int, absl::Status> probed_;  // by batch size
  std::vector<TensorSpec> inputs_;
  std::vector<TensorSpec> outputs_;
  FrameAxes input_frame_axes_;
  FrameAxes output_frame_axes_;
  std::vector<std::byte*> input_buffers_;
  std::vector<std::byte*> output_buffers_;  // in one allocation, so that one call zeroes them all
};

}  // namespace bevserve

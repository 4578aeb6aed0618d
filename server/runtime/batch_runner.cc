#include "server/runtime/batch_runner.h"

#include "absl/strings/str_join.h"
#include "kernels/status_macros.h"

namespace bevserve {
namespace {

constexpr int64_t kAlignment = 256;  // cudaMalloc's, which runtimes count on

std::vector<BoundTensor> Bind(const std::vector<TensorSpec>& rows,
                              const std::vector<std::byte*>& buffers, const FrameAxes& frame_axes,
                              int batch_size) {
  std::vector<BoundTensor> bound(rows.size());
  for (size_t i = 0; i < rows.size(); ++i) {
    bound[i] = {batch_size == 1 ? rows[i] : rows[i].WithRows(batch_size), buffers[i]};
    std::vector<int64_t>& shape = bound[i].spec.shape;
    if (!frame_axes.empty() && frame_axes[i]) shape.insert(shape.begin(), 1);
  }
  return bound;
}

}  // namespace

absl::StatusOr<BatchRunner> BatchRunner::Create(std::unique_ptr<Workspace> workspace,
                                                std::unique_ptr<Session> session,
                                                std::vector<TensorSpec> inputs, int most_rows,
                                                FrameAxes frame_axes) {
  BatchRunner runner;
  runner.workspace_ = std::move(workspace);
  runner.session_ = std::move(session);
  runner.most_rows_ = most_rows;
  runner.inputs_ = std::move(inputs);
  runner.input_frame_axes_ = std::move(frame_axes);
  for (const TensorSpec& input : runner.inputs_) {
    BEV_ASSIGN_OR_RETURN(runner.input_buffers_.emplace_back(),
                         runner.workspace_->Allocate(input.bytes() * most_rows));
  }
  return runner;
}

std::vector<BoundTensor> BatchRunner::BindInputs(int batch_size) const {
  return Bind(inputs_, input_buffers_, input_frame_axes_, batch_size);
}

// Finds which outputs have a frame axis, and takes it out of their shapes. The first size to be
// probed decides. At 1 the extents cannot, and only a map of five axes is taken to have one.
FrameAxes BatchRunner::TakeFrameAxes(std::vector<TensorSpec>& outputs, int batch_size) const {
  FrameAxes found(outputs.size());
  for (size_t i = 0; takes_frame_axis() && i < outputs.size(); ++i) {
    std::vector<int64_t>& shape = outputs[i].shape;
    const bool may_have_one =
        i < output_frame_axes_.size() ? output_frame_axes_[i] : batch_size > 1 || shape.size() >= 5;
    found[i] = may_have_one && shape.size() >= 2 && shape[0] == 1 && shape[1] == batch_size;
    if (found[i]) shape.erase(shape.begin());
  }
  return found;
}

absl::Status BatchRunner::Probe(int batch_size) {
  // Two rows show which outputs have a frame axis. If they fail, one row may still run.
  if (takes_frame_axis() && batch_size == 1 && most_rows_ > 1 && outputs_.empty())
    Probe(2).IgnoreError();
  const auto [entry, is_new] = probed_.try_emplace(batch_size);
  if (is_new) entry->second = Within(ErrorPrefix(batch_size), ProbeOutputs(batch_size));
  return entry->second;
}

absl::Status BatchRunner::ProbeOutputs(int batch_size) {
  BEV_RETURN_IF_ERROR(ZeroInputsAsync(0, batch_size));
  BEV_RETURN_IF_ERROR(workspace_->Wait());
  BEV_ASSIGN_OR_RETURN(std::vector<TensorSpec> outputs, session_->Probe(BindInputs(batch_size)));
  if (outputs.empty()) return Invalid("it has no outputs");
  FrameAxes frame_axes = TakeFrameAxes(outputs, batch_size);
  for (size_t i = 0; i < outputs.size(); ++i) {
    TensorSpec& output = outputs[i];
    const std::string what = absl::StrCat("output ", i, " is ", output.ToString());
    if (output.bytes() <= 0) return Invalid(what, ", which cannot be served");
    if (most_rows_ > 1) {
      if (output.shape.empty() || output.shape[0] != batch_size) {
        return Invalid(what, ", whose first axis is not the batch; is the batch size fixed?");
      }
      output = output.WithRows(1);
    }
    if (!outputs_.empty() &&
        (outputs.size() != outputs_.size() || output.ToString() != outputs_[i].ToString() ||
         frame_axes[i] != output_frame_axes_[i])) {
      return Invalid(what, ", unlike at another batch size");
    }
  }
  if (!outputs_.empty()) return absl::OkStatus();
  output_frame_axes_ = std::move(frame_axes);
  return AllocateOutputs(std::move(outputs));
}

absl::Status BatchRunner::AllocateOutputs(std::vector<TensorSpec> rows) {
  std::vector<int64_t> offsets;
  int64_t bytes = 0;
  for (const TensorSpec& row : rows) {
    offsets.push_back(bytes);
    bytes += (row.bytes() * most_rows_ + kAlignment - 1) / kAlignment * kAlignment;
  }
  BEV_ASSIGN_OR_RETURN(std::byte* const memory, workspace_->Allocate(bytes));
  for (const int64_t offset : offsets) output_buffers_.push_back(memory + offset);
  outputs_ = std::move(rows);
  return absl::OkStatus();
}

absl::Status BatchRunner::RunAsync(int batch_size) {
  // Copies into the inputs, and out of the last run's outputs, may still be under way.
  if (on_host()) BEV_RETURN_IF_ERROR(workspace_->Wait());
  std::byte* const begin = output_buffers_.front();
  const std::byte* const end = output_row(outputs_.size() - 1, batch_size);
  BEV_RETURN_IF_ERROR(workspace_->ZeroAsync(begin, end - begin));
  return session_->Run(BindInputs(batch_size),
                       Bind(outputs_, output_buffers_, output_frame_axes_, batch_size));
}

absl::Status BatchRunner::ZeroInputsAsync(int first_row, int rows) {
  if (rows == 0) return absl::OkStatus();
  for (size_t i = 0; i < inputs_.size(); ++i) {
    BEV_RETURN_IF_ERROR(workspace_->ZeroAsync(input_row(i, first_row), rows * inputs_[i].bytes()));
  }
  return absl::OkStatus();
}

std::string BatchRunner::ErrorPrefix(int batch_size) const {
  const auto describe = [](std::string* out, const BoundTensor& tensor) {
    out->append(tensor.spec.ToString());
  };
  return absl::StrCat("given ", absl::StrJoin(BindInputs(batch_size), ", ", describe), ": ");
}

}  // namespace bevserve

#include "server/steps/head_memory.h"

#include <functional>
#include <numeric>

#include "server/steps/flags.h"
#include "server/steps/history/earlier_inputs.h"
#include "server/steps/join.h"

namespace bevserve {
namespace {

// A memory's planes, rows and columns. `shape` has no batch axis, and at least two others.
GridShape MemoryShape(const std::vector<int64_t>& shape, GridOrder order) {
  const size_t row_axis = order == GridOrder::kChannelsLast ? 0 : shape.size() - 2;
  const int64_t values = std::reduce(shape.begin(), shape.end(), int64_t{1}, std::multiplies());
  const int64_t rows = shape[row_axis];
  const int64_t columns = shape[row_axis + 1];
  return {1, static_cast<int>(values / (rows * columns)), static_cast<int>(rows),
          static_cast<int>(columns)};
}

// The grid's ground, in the memory's cells.
Grid GridOfMemory(Grid grid, GridShape memory) {
  const auto divide = [](Axis& axis, int cells) {
    axis.step *= static_cast<double>(axis.cells) / cells;
    axis.cells = cells;
  };
  divide(grid.axes == Axes::kYX ? grid.y : grid.x, memory.rows);
  divide(grid.axes == Axes::kYX ? grid.x : grid.y, memory.columns);
  return grid;
}

absl::Status CheckCanBeWarped(const ExtraInput& input, GridOrder order, const Grid& grid) {
  if (input.shape.size() >= 2) {
    const GridShape shape = MemoryShape(input.shape, order);
    if (int64_t{shape.rows} * grid.columns() == int64_t{shape.columns} * grid.rows())
      return absl::OkStatus();
  }
  return Invalid(
      "inputs: ", input.name, ": warp: it needs a map of the whole grid, ",
      order == GridOrder::kChannelsLast ? "[rows, columns, ...]" : "[..., rows, columns]",
      " in the proportion of ", grid.rows(), " to ", grid.columns(),
      "; for any other memory give `warp: false`, and an input `from: ego_motion`");
}

}  // namespace

absl::Status FindMemories(const Model& model, const NetworkSettings& settings, HeadNetwork& head) {
  BEV_ASSIGN_OR_RETURN(head.earlier_outputs,
                       FindEarlierOutputs(settings, *head.copies[0], head.outputs));
  for (const ExtraInput& input : settings.inputs) {
    if (input.warp) BEV_RETURN_IF_ERROR(CheckCanBeWarped(input, head.input.order, model.view.grid));
  }
  return absl::OkStatus();
}

Buffer HeadMemory::SetUpInput(size_t index) {
  const Model& model = *program_.frame().model;
  const InputSource source = model.head_inputs()[index].source;
  if (source == InputSource::kEarlier) return SetUpRecall(index);
  // A missing frame has no motion and no time.
  const auto numbers = [source](const EarlierFrame& earlier, int /*row*/) {
    if (source == InputSource::kEgoMotion) return MatrixOf(earlier.grid_now_to_then);
    if (source == InputSource::kTimeStep)
      return std::vector{static_cast<float>(earlier.seconds_ago)};
    return std::vector{earlier.is_missing ? 0.F : 1.F};
  };
  const DType dtype = model.head->copies[0]->inputs()[index + 1].dtype().value_or(DType::kFloat32);
  return SetUpEarlierNumbers(program_, dtype, 1,
                             source == InputSource::kEgoMotion ? kMatrixNumbers : 1, numbers);
}

Buffer HeadMemory::SetUpRecall(size_t index) {
  const Model& model = *program_.frame().model;
  const ExtraInput& input = model.head_inputs()[index];
  const size_t output = model.head->earlier_outputs.at(index);
  const TensorSpec& spec = model.head->outputs[output];
  FrameHistory& history = FrameHistory::Await(program_);
  if (!Keeps(output)) kept_[output] = history.ReserveKept(program_, spec.bytes(), spec.name);
  const Buffer kept = kept_[output];
  const Buffer recalled = program_.Reserve(spec.bytes());
  const Buffer bad_grid = input.warp ? FailIfGridIsBad(program_) : Buffer();
  // The frame keeps its model alive.
  program_.AddStep([=, &history, &model, &input, &spec](const StepContext& step) {
    const EarlierFrame& earlier = history.earlier().front();
    std::byte* const out = step.memory.At(recalled);
    if (earlier.is_missing) return step.stream.ZeroAsync(out, spec.bytes());
    if (!input.warp) return step.stream.CopyAsync(out, earlier.memory.At(kept), spec.bytes());

    const GridShape shape = MemoryShape(input.shape, model.head->input.order);
    const GridStrides strides = StridesOf(shape, model.head->input.order);
    const DType dtype = spec.dtype().value_or(DType::kFloat32);
    JoinJob job{.shape = shape,
                .count = 1,
                .source_dtype = dtype,
                .source_strides = strides,
                .joined = out,
                .joined_dtype = dtype,
                .joined_strides = strides};
    job.sources[0] = {earlier.memory.At(kept), /*is_warped=*/true,
                      CellToSource(GridOfMemory(model.view.grid, shape), earlier.grid_now_to_then)};
    return JoinAsync(step, job, bad_grid);
  });
  return recalled;
}

void HeadMemory::SetUpKeeping(std::span<const PlacedOutput> outputs) {
  for (const auto& [output, kept] : kept_) {
    const TensorSpec& spec = program_.frame().model->head->outputs[output];
    const Buffer made = outputs[output].data;
    SetUpFiniteCheck(program_, made, spec,
                     FailIfSet(program_, [] { return NetworkGaveNaN("head"); }));
    program_.AddStep([made, to = kept, bytes = spec.bytes()](const StepContext& step) {
      return step.stream.CopyAsync(step.memory.At(to), step.memory.At(made), bytes);
    });
  }
}

}  // namespace bevserve

#include "server/steps/history/earlier_inputs.h"

#include <algorithm>
#include <utility>

#include "kernels/detail/cpu/convert.h"
#include "server/model/open_network.h"

namespace bevserve {

absl::StatusOr<std::map<size_t, size_t>> FindEarlierOutputs(
    const NetworkSettings& settings, const Network& network,
    const std::vector<TensorSpec>& outputs) {
  std::map<size_t, size_t> found;
  for (size_t i = 0; i < settings.inputs.size(); ++i) {
    const ExtraInput& input = settings.inputs[i];
    if (input.source != InputSource::kEarlier) continue;
    const auto output = std::ranges::find(outputs, input.output, &TensorSpec::name);
    if (output == outputs.end())
      return Invalid("inputs: ", input.name, ": it has no output named ", input.output,
                     "; it returns ", Names(outputs));
    if (const std::string wanted = network.inputs()[i + 1].ToString();
        wanted != output->ToString()) {
      return Invalid("inputs: ", input.name, " is ", wanted, ", but the output ", input.output,
                     " is ", output->ToString(), "; give it that shape and dtype");
    }
    found[i] = output - outputs.begin();
  }
  return found;
}

Buffer SetUpEarlierNumbers(ProgramBuilder& program, DType dtype, int rows, int width,
                           std::function<std::vector<float>(const EarlierFrame&, int)> row) {
  const int64_t row_bytes = int64_t{width} * SizeOf(dtype);
  const Buffer input = program.Reserve(rows * row_bytes);
  const FrameHistory& history = FrameHistory::Await(program);
  program.AddStep([=, &history, row = std::move(row)](const StepContext& step) {
    std::vector<std::byte> bytes(rows * row_bytes);
    for (int i = 0; i < rows; ++i)
      cpu::FromFloat(row(history.earlier().front(), i).data(), width, dtype, &bytes[i * row_bytes]);
    return step.stream.WriteAsync(step.memory.At(input), bytes);
  });
  return input;
}

std::vector<float> MatrixOf(const Affine3& transform) {
  std::vector<float> matrix(kMatrixNumbers);
  for (size_t i = 0; i < 12; ++i) matrix[i] = static_cast<float>(transform.m[i / 4][i % 4]);
  matrix.back() = 1;
  return matrix;
}

}  // namespace bevserve

#include "server/steps/class_map.h"

#include "server/steps/finite_check.h"

namespace bevserve {

void SetUpClassMap(ProgramBuilder& program, const ScoreReduction& reduction, Buffer scores,
                   const Output& output) {
  SetUpFiniteCheck(program, scores, reduction.dtype,
                   reduction.outer * reduction.classes * reduction.inner, &FrameFlags::scores);
  program.AddStep([=, map = program.ReserveOutput(&output)](const StepContext& step) {
    return step.stream.ReduceScoresAsync(reduction, step.memory.At(scores),
                                         step.memory.At<uint8_t>(map));
  });
}

}  // namespace bevserve

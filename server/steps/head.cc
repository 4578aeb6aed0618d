#include "server/steps/head.h"

#include <vector>

#include "server/steps/finite_check.h"

namespace bevserve {

std::vector<Buffer> SetUpHead(ProgramBuilder& program, const HeadNetwork& head, size_t device,
                              std::vector<Buffer> inputs, bool may_share_batch,
                              const std::vector<size_t>& for_later_steps) {
  std::vector<Buffer> outputs(head.outputs.size());
  for (const Output& output : program.frame().outputs) {
    if (output.kind == OutputKind::kHead)
      outputs[output.head_index] = program.ReserveOutput(&output);
  }
  const std::vector<Buffer> wanted = outputs;
  for (const size_t i : for_later_steps) {
    if (!outputs[i]) outputs[i] = program.Reserve(head.outputs[i].bytes());
  }
  for (size_t i = 1; i < inputs.size(); ++i)
    SetUpFiniteCheck(program, inputs[i], head.copies[device]->inputs()[i],
                     &FrameFlags::head_inputs);
  program.AddNetworkCall({.network = head.copies[device].get(),
                          .role = "the head",
                          .rows = 1,
                          .may_share = may_share_batch,
                          .inputs = std::move(inputs),
                          .outputs = outputs});
  for (size_t i = 0; i < outputs.size(); ++i) {
    if (wanted[i]) SetUpFiniteCheck(program, wanted[i], head.outputs[i], &FrameFlags::head_outputs);
  }
  return outputs;
}

}  // namespace bevserve

#include "server/steps/boxes/proposals.h"

#include <algorithm>
#include <cstddef>
#include <functional>

#include "kernels/detail/proposals/cpu.h"
#include "kernels/detail/proposals/cuda.h"
#include "server/steps/boxes/keys.h"
#include "server/steps/boxes/step.h"
#include "server/steps/boxes/velocities.h"
#include "server/steps/flags.h"
#include "server/steps/head/open.h"

namespace bevserve {
namespace {

constexpr std::string_view kProposalColumns =
    "x, y, z, length, width, height, yaw, vx, vy, score and class";

// Empty if the rows could be boxes.
std::string WhyNotBoxes(const ProposalReport& report, int classes) {
  const auto because = [](std::string_view fault) {
    return absl::StrCat("the head gave ", fault, "; its columns must be ", kProposalColumns);
  };
  if (report.bad_score != 0)
    return because(
        "a score outside 0..1, as if it lacked a sigmoid or padded with other than zeros");
  if (report.bad_class != 0)
    return because(absl::StrCat("a class that is not a whole number from 0 to ", classes - 1,
                                ", as `classes` has them"));
  return report.bad_size != 0 ? because("a negative size, as if it lacked an exp()") : "";
}

// `job` has all but its rows and its velocities' scale.
PlacedOutput SetUpProposals(ProgramBuilder& program, const ProposalJob& job, Buffer proposals,
                            const Output* output) {
  const Buffer rows = program.ReserveOutput(output, job.count * int64_t{sizeof(Box)});
  const Buffer report = program.ReserveFlags<ProposalReport>();
  const FrameHistory* history = program.data().Find<FrameHistory>();
  program.AddStep([=](const StepContext& step) {
    ProposalJob ready = job;
    ready.rows = step.memory.At(proposals);
    ready.velocity_scale = VelocityScaleOf(history);
    auto* out = step.memory.At<Box>(rows);
    auto* found = step.memory.At<ProposalReport>(report);
    return step.stream.LaunchAsync(
        [&](cpu::ThreadPool& /*threads*/) { *found = cpu::SelectProposals(ready, out); },
        [&](cudaStream_t stream) { return gpu::SelectProposalsAsync(ready, out, found, stream); });
  });
  program.AddDeviceCheck([report, classes = job.rules.classes](const FrameContext& done) {
    const ProposalReport& found = *done.memory.At<ProposalReport>(report);
    if (found.non_finite != 0) return NetworkGaveNaN("head");
    const std::string why = WhyNotBoxes(found, classes);
    return why.empty() ? absl::OkStatus() : absl::InternalError("boxes: " + why);
  });
  return {rows, report + offsetof(ProposalReport, count)};
}

// Few rows may pass the threshold for a made-up input, so all that have a score are checked. Only
// their sizes are not, since a head need not have learnt those of unlikely boxes.
absl::Status CheckSampleProposals(const Model& model, const ProposalRules& rules,
                                  const std::vector<float>& sample) {
  std::vector<Box> boxes(sample.size() / Box::kColumns);
  const auto select = [&](const ProposalRules& by) {
    return cpu::SelectProposals(
        {.rules = by, .rows = sample.data(), .count = static_cast<int>(boxes.size())},
        boxes.data());
  };
  const int32_t bad_size = select(rules).bad_size;
  ProposalReport report = select({.classes = rules.classes});
  report.bad_size = bad_size;
  if (const std::string why = WhyNotBoxes(report, rules.classes); !why.empty())
    return Invalid("from: ", why);
  const auto moves = [](const Box& box) { return box.vx != 0 || box.vy != 0; };
  const bool has_no_velocities = report.count > 0 && std::ranges::none_of(boxes, moves);
  return has_no_velocities ? absl::OkStatus() : CheckSpacingIsStated(model.settings.history);
}

absl::Status AttachProposals(const ProposalSettings& settings, const Model& model,
                             const SampleOutputs& sample, HeadNetwork& head) {
  const auto found = std::ranges::find(head.outputs, settings.from, &TensorSpec::name);
  if (found == head.outputs.end())
    return Within("from: ", MissingHeadOutput(Printable(settings.from), head.outputs));
  std::vector<int64_t> shape = found->shape;
  if (shape.size() == 3 && shape[0] == 1) shape.erase(shape.begin());
  const std::optional<DType> dtype = found->dtype();
  if (!dtype || shape.size() != 2 || shape[0] > kMaxProposals || shape[1] != Box::kColumns) {
    return Invalid("from: ", found->name, " is ", found->ToString(),
                   "; it must be fp32 or fp16, and [1, n, 11], with up to ", kMaxProposals,
                   " rows of ", kProposalColumns);
  }
  const size_t index = found - head.outputs.begin();
  BEV_RETURN_IF_ERROR(CheckSampleProposals(model, settings.rules, sample[index]));
  const ProposalJob job{
      .rules = settings.rules, .dtype = *dtype, .count = static_cast<int>(shape[0])};
  head.offers.push_back(
      {.spec = {kBoxesName, kBevFloat32, shape},
       .rows_vary = true,
       .classes = settings.classes,
       .made_from = {index},
       .set_up = [job, index](ProgramBuilder& program, auto offers, const Output* output) {
         return SetUpProposals(program, job, offers[index].data, output);
       }});
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<std::string> ReadProposals(const YAML::Node& value, ModelSettings& settings) {
  BEV_ASSIGN_OR_RETURN(const ProposalSettings keys, ParseProposals(value));
  settings.after_head.push_back({kBoxesName, std::bind_front(AttachProposals, keys)});
  return absl::StrCat("boxes ", CanonicalText(keys), "\n");
}

}  // namespace bevserve

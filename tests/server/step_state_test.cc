// A step that the server does not have, with state of its own, runs behind a temporal model's head.
// So a frame takes one turn for two states, and the executor needs to know neither.
#include <gmock/gmock.h>

#include <limits>

#include "server/model/networks.h"
#include "tests/server/pipeline_fixture.h"
#include "tests/server/warm_network.h"

namespace bevserve {
namespace {

constexpr int kCells = 1024;  // of PointFrame()'s grid
constexpr int kPointCell = 10;

// Returns the point's cell of the current grid plus that of the earlier one.
class AddingHead final : public Session {
 public:
  absl::StatusOr<std::vector<TensorSpec>> DescribeInputs() override {
    return std::vector<TensorSpec>();
  }
  absl::StatusOr<std::vector<TensorSpec>> Probe(std::span<const BoundTensor> /*inputs*/) override {
    return std::vector<TensorSpec>{{"sum", kBevFloat32, {1, 1}}};
  }
  absl::Status Run(std::span<const BoundTensor> inputs,
                   std::span<const BoundTensor> outputs) override {
    const auto* grids = reinterpret_cast<const float*>(inputs[0].data);
    *reinterpret_cast<float*>(outputs[0].data) = grids[kPointCell] + grids[kCells + kPointCell];
    return absl::OkStatus();
  }
};

struct FrameCount final : SequenceState {
  void Reset(std::string /*reason*/) override { frames = 0; }

  float frames = 0;
};

struct CountOfFrame final : StepData {
  FrameCount* state = nullptr;
};

// Its output is the head's, and then how many of the sequence's frames have succeeded before.
PlacedOutput SetUpCounter(ProgramBuilder& program, std::span<const PlacedOutput> offers,
                          const Output* output) {
  auto& count = program.data().Get<CountOfFrame>();
  program.AwaitTurn([&count](const TurnContext& turn) {
    count.state = &turn.states.Get<FrameCount>();
    return absl::OkStatus();
  });
  const Buffer out = program.ReserveOutput(output);
  program.AddStep([&count, out, sum = offers[0].data](const StepContext& step) {
    BEV_RETURN_IF_ERROR(
        step.stream.CopyAsync(step.memory.At(out), step.memory.At(sum), sizeof(float)));
    return step.stream.WriteAsync(step.memory.At(out + sizeof(float)),
                                  std::as_bytes(std::span(&count.state->frames, 1)));
  });
  program.AddCommit(
      [&count](const FrameContext& /*done*/, FrameResult& /*result*/) { ++count.state->frames; });
  return {out};
}

class StepStateTest : public PipelineFixture {
 protected:
  // With room in the memory budget for only `frames` frames at a time.
  void StartWithRoomFor(int frames) {
    Start({});
    MakeModel();
    Job job{.frame = Counted(1)};
    Must(pipeline_->Prepare(job));
    const bool is_host = pipeline_->backends()[0]->is_host();
    PipelineOptions options;
    if (is_host) options.queue.work_bytes = frames * job.needs.host_bytes;
    pipeline_.reset();
    Start(options);
  }

  void MakeModel() {
    auto head = std::make_shared<HeadNetwork>();
    head->copies.push_back(Must(WarmNetwork(
        Must(pipeline_->backends()[0]->CreateWorkspace(/*on_host=*/true, Priority::kHigh)),
        std::make_unique<AddingHead>(), {{"grids", kBevFloat32, {1, 2, 1, kCells}}}, {1})));
    head->input = {.channels = 1};
    head->outputs = head->copies[0]->outputs();
    head->offers = {
        {.spec = head->outputs[0]},
        {.spec = {"counted", kBevFloat32, {2}}, .made_from = {0}, .set_up = SetUpCounter}};
    Model model = *PointFrame(1).model;
    model.settings.history = {.frames = 1, .align = Alignment::kWarp, .missing_is_current = false};
    model.head = std::move(head);
    model_ = std::make_shared<const Model>(std::move(model));
  }

  Frame Counted(float value) const {
    Frame frame = PointFrame(value);
    frame.model = model_;
    frame.joins_grids = frame.keeps_history = true;
    frame.outputs.clear();
    const OutputOffer& offer = model_->head->offers[1];
    frame.AddOutput({Origin::kHead, offer.spec, {}, &offer});
    return frame;
  }

  Answer Send(Sequence& sequence, float value, bool reset = false) {
    return Submit({.frame = Counted(value), .turn = sequence.NextTurn(reset)});
  }

  static std::vector<float> ValuesOf(Answer& answer) {
    return Widen(std::string(Must(answer.get()).outputs[0].data), DType::kFloat32);
  }

  void TearDown() override {
    PipelineFixture::TearDown();
    pipeline_.reset();  // its workers use the model's network
  }

  ModelHandle model_;
};

INSTANTIATE_FOR_CPU_AND_CUDA(StepStateTest);
INSTANTIATE_TEST_SUITE_P(Emulated, StepStateTest, testing::Values(kEmulatedGpu));

TEST_P(StepStateTest, TwoStatesAdvanceInFrameOrderWhenMemoryIsShort) {
  StartWithRoomFor(2);
  const std::array sequences{std::make_shared<Sequence>(model_, Sender()),
                             std::make_shared<Sequence>(model_, Sender())};
  constexpr int kFrames = 10;
  std::array<Answer, 2 * kFrames> answers;
  gate_.Shut();
  for (int i = 0; i < 2 * kFrames; ++i)
    answers[i] = Send(*sequences[i % 2], static_cast<float>(i + 1));
  gate_.Open();
  for (int i = 0; i < 2 * kFrames; ++i)
    EXPECT_THAT(ValuesOf(answers[i]), testing::ElementsAre(i + 1 + std::max(i - 1, 0), i / 2)) << i;
}

TEST_P(StepStateTest, AFailedFrameChangesNoStateAndAResetClearsEach) {
  StartWithRoomFor(4);
  const auto sequence = std::make_shared<Sequence>(model_, Sender());
  std::array answers{Send(*sequence, 1), Send(*sequence, std::numeric_limits<float>::quiet_NaN()),
                     Send(*sequence, 10), Send(*sequence, 100, /*reset=*/true)};
  EXPECT_THAT(ValuesOf(answers[0]), testing::ElementsAre(1, 0));
  EXPECT_THAT(answers[1].get(), IsRefused("NaN or infinity in features"));
  EXPECT_THAT(ValuesOf(answers[2]), testing::ElementsAre(11, 1));
  EXPECT_THAT(ValuesOf(answers[3]), testing::ElementsAre(100, 0));
}

}  // namespace
}  // namespace bevserve

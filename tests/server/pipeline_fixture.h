#pragma once

#include <future>
#include <memory>
#include <string>

#include "server/exec/pipeline.h"
#include "server/model/model.h"
#include "tests/server/gated_backend.h"
#include "tests/support/gpu.h"
#include "tests/support/scenes.h"
#include "tests/support/status.h"

namespace bevserve {

// A pipeline over the gated back end that the test's parameter names.
class PipelineFixture : public testing::TestWithParam<std::string> {
 protected:
  using Answer = std::future<absl::StatusOr<FrameResult>>;
  static constexpr int64_t kGridBytes = 4096;

  void SetUp() override {
    if (GetParam() == "cuda") {
      SKIP_WITHOUT_GPU();
    }
  }
  void TearDown() override { gate_.Open(); }

  void Start(PipelineOptions options) {
    pipeline_ = Must(Pipeline::Create(MakeGatedBackend(GetParam(), gate_), std::move(options)));
  }

  std::unique_ptr<Backend> MakeGpuOrEmulation() {
    return MakeGatedBackend(GetParam() == "cpu" ? kEmulatedGpu : GetParam(), gate_);
  }

  // One point of this value, which lands in cell 10 + `forward` of a row of 1,024.
  static Frame PointFrame(float value, double forward = 0) {
    ViewTransform view{.input = {1, 1}, .depths = {10}};
    view.grid = Must(MakeGrid({0, 1024, 1}, {0, 1, 1}, {0, 2, 2}));
    static const ModelHandle model = std::make_shared<Model>(Model{.name = "point", .view = view});
    Frame frame{.model = model, .rig = AxisRig(view.input), .channels = 1};
    frame.rig.cameras[0].camera_to_ego.m[0][3] += forward;
    frame.projection = Must(MakeProjection(view, frame.rig));
    frame.inputs = TensorInputs{.depth = {absl::Cord(Values({1}, DType::kFloat32).bytes)},
                                .features = {absl::Cord(Values({value}, DType::kFloat32).bytes)}};
    frame.AddGridOutput();
    return frame;
  }

  // The same point, from an image for the colour encoder.
  static Frame ColourFrame(const ImageInput& image, double forward = 0) {
    Frame frame = PointFrame(1, forward);
    frame.inputs = ImageInputs{{image}};
    frame.channels = kColourChannels;
    frame.outputs.clear();
    frame.AddGridOutput();
    return frame;
  }

  static float ValueAt(const absl::Cord& grid, int cell) {
    return Widen(std::string(grid), DType::kFloat32).at(cell);
  }

  static Answer Listen(Job& job) {
    std::promise<absl::StatusOr<FrameResult>> promise;
    Answer answer = promise.get_future();
    job.done = [promise = std::move(promise)](absl::StatusOr<FrameResult> result) mutable {
      promise.set_value(std::move(result));
    };
    return answer;
  }

  Answer Submit(Job job) {
    Answer answer = Listen(job);
    std::vector<Job> jobs;
    jobs.push_back(std::move(job));
    Must(pipeline_->TrySubmit(jobs));
    return answer;
  }

  Gate gate_;
  std::unique_ptr<Pipeline> pipeline_;
};

}  // namespace bevserve

#include "tests/server/camera_frames.h"

#include <numeric>
#include <string>
#include <utility>
#include <vector>

#include "common/codec/decode.h"
#include "kernels/cuda/strip_plan.h"
#include "server/model/model.h"
#include "server/model/networks.h"
#include "tests/server/warm_network.h"
#include "tests/support/scenes.h"
#include "tests/support/status.h"

namespace bevserve {
namespace {

constexpr ImageSize kImage{128, 128};
constexpr ImageSize kInput{64, 64};
constexpr int kStride = 4;
constexpr int kSide = kInput.width / kStride;
constexpr int kRays = kSide * kSide;
constexpr int kDepths = 2;
constexpr int kChannels = 16;

// Returns the first values of each image, as depth logits and then features.
class CopyingEncoder final : public Session {
 public:
  CopyingEncoder(Workspace& workspace, Gate& gate) : workspace_(workspace), gate_(gate) {}

  absl::StatusOr<std::vector<TensorSpec>> DescribeInputs() override {
    return std::vector<TensorSpec>();
  }

  absl::StatusOr<std::vector<TensorSpec>> Probe(std::span<const BoundTensor> inputs) override {
    return std::vector<TensorSpec>{
        {"out", kBevFloat32, {inputs[0].spec.shape[0], kDepths + kChannels, kSide, kSide}}};
  }

  absl::Status Run(std::span<const BoundTensor> inputs,
                   std::span<const BoundTensor> outputs) override {
    const int64_t rows = inputs[0].spec.shape[0];
    const int64_t from = inputs[0].spec.bytes() / rows;
    const int64_t to = outputs[0].spec.bytes() / rows;
    for (int64_t row = 0; row < rows; ++row)
      BEV_RETURN_IF_ERROR(
          workspace_.CopyAsync(outputs[0].data + row * to, inputs[0].data + row * from, to));
    return gate_.Pass();
  }

 private:
  Workspace& workspace_;
  Gate& gate_;
};

}  // namespace

CameraFrames::CameraFrames(Backend& backend)
    : on_gpu_(backend.name() == "cuda"), has_jpeg_engines_(OpenHardwareJpeg(backend).ok()) {
  std::unique_ptr<Workspace> workspace =
      Must(backend.CreateWorkspace(/*on_host=*/!on_gpu_, Priority::kLow));
  auto session = std::make_unique<CopyingEncoder>(*workspace, encoder_gate_);
  const auto encoder = std::make_shared<EncoderNetwork>();
  encoder->copies.push_back(
      Must(WarmNetwork(std::move(workspace), std::move(session),
                       {{"images", kBevFloat32, {1, 3, kInput.height, kInput.width}}}, {1, 2, 4})));
  encoder->normalisation = {.mean = {0, 0, 0}, .deviation = {1, 1, 1}};
  const Strides strides = StridesOf({1, kDepths + kChannels, kRays}, Layout::kChannelsFirst);
  encoder->depth = {.strides = strides};
  encoder->features = {.offset = int64_t{sizeof(float)} * kDepths * kRays, .strides = strides};
  encoder->channels = kChannels;
  ViewTransform view{.input = kInput, .stride = kStride, .depths = {4, 8}};
  view.grid = Must(MakeGrid({0, 16, 1}, {-16, 16, 1}, {-20, 20, 40}));  // it holds every point
  model_ = std::make_shared<Model>(Model{.name = "cameras", .view = view, .encoder = encoder});
}

Frame CameraFrames::Make(uint8_t grey, double forward) const {
  Frame frame{.model = model_, .rig = AxisRig(kInput), .channels = kChannels};
  frame.rig.cameras[0].camera_to_ego.m[0][3] += forward;
  frame.projection = Must(MakeProjection(model_->view, frame.rig));
  if (on_gpu_) {
    EXPECT_TRUE(gpu::CanPoolStrips(frame.projection, kChannels));
  }
  const SourceImage image{{nullptr, kImage, int64_t{3} * kImage.width}, {.resized = kInput}};
  frame.inputs =
      ImageInputs{{{ImageEncoding::kJpeg, image, {absl::Cord(MakeGreyJpeg(kImage, grey))}}}};
  frame.AddGridOutput();
  return frame;
}

void CameraFrames::Check(uint8_t grey, const FrameResult& result) const {
  EXPECT_EQ(result.jpegs_on_device, has_jpeg_engines_ ? 1 : 0);
  const std::vector<float> grid = Widen(std::string(result.outputs[0].data), DType::kFloat32);
  EXPECT_NEAR(std::reduce(grid.begin(), grid.end(), 0.0) / (kRays * kChannels), grey, 0.01);
}

}  // namespace bevserve

#include "server/exec/self_test.h"

#include <array>
#include <cmath>
#include <numeric>
#include <string>
#include <vector>

#include "common/codec/decode.h"
#include "kernels/detail/cpu/convert.h"
#include "kernels/status_macros.h"
#include "server/exec/executor.h"
#include "server/model/model.h"

namespace bevserve {
namespace {

// One camera at (0.5, 0.4, 1.5) looks along +x. Its single ray has points at 1 m and 3 m, which
// fall in columns 1 and 3 of row 1 in a grid of 2 x 4 cells of a metre.
constexpr ImageSize kInput{2, 2};
constexpr ImageSize kImage{128, 128};
constexpr int kCells = 8;
constexpr int kNearCell = 5;
constexpr int kFarCell = 7;

absl::StatusOr<Frame> EmptyFrame() {
  ViewTransform view{.input = kInput, .stride = 2, .depths = {1, 3}};
  BEV_ASSIGN_OR_RETURN(view.grid, MakeGrid({0, 4, 1}, {-1, 1, 1}, {0, 2, 2}));
  Camera camera{.name = "self-test", .size = kImage};
  camera.camera_to_ego.m = {{{0, 0, 1, 0.5}, {-1, 0, 0, 0.4}, {0, -1, 0, 1.5}}};
  Frame frame{.model = std::make_shared<Model>(Model{.view = view}), .rig = {.cameras = {camera}}};
  BEV_ASSIGN_OR_RETURN(frame.projection, MakeProjection(view, frame.rig));
  return frame;
}

Payload Pack(const std::vector<float>& values, DType dtype) {
  std::string bytes(values.size() * SizeOf(dtype), '\0');
  cpu::FromFloat(values.data(), std::ssize(values), dtype, bytes.data());
  return {absl::Cord(bytes)};
}

struct Case {
  std::variant<TensorInputs, ImageInputs> inputs;
  std::vector<float> features;
  float near_weight;
  float far_weight;
};

std::vector<Case> Cases(bool with_jpeg) {
  const std::vector<float> features{1, -2, 3, -4};
  const TensorInputs plain{
      {}, Pack({0.25, 0.75}, DType::kFloat32), Pack(features, DType::kFloat32)};
  const TensorInputs from_network{
      {DType::kFloat16, /*depth_is_logits=*/true, DType::kFloat16, Layout::kChannelsFirst},
      Pack({145, 145}, DType::kFloat16),
      Pack(features, DType::kFloat16)};
  constexpr uint8_t kGrey = 48;  // JPEG keeps it exactly
  const auto image_case = [](ImageEncoding encoding, PixelFormat format, const std::string& data) {
    const ImageView view{nullptr, kImage, int64_t{kImage.width} * BytesPerPixel(format), format};
    const ImageInput image{encoding, {view, {.resized = kInput}}, {absl::Cord(data)}};
    constexpr float kLevel = kGrey / 255.0F;
    return Case{ImageInputs{{image}}, {kLevel, kLevel, kLevel, 1}, 1, 1};
  };
  std::vector<Case> cases{
      {plain, features, 0.25, 0.75},
      {from_network, features, 0.5, 0.5},
      image_case(ImageEncoding::kRaw, PixelFormat::kGrey, std::string(kImage.pixels(), kGrey))};
  // As many channels as BEVDet has, which a GPU may pool with another kernel.
  std::vector<float> wide(80);
  std::iota(wide.begin(), wide.end(), -40.0F);
  for (const DType dtype : {DType::kFloat32, DType::kFloat16}) {
    const TensorFormat format{.depth_dtype = dtype, .feature_dtype = dtype};
    cases.push_back(
        {TensorInputs{format, Pack({0.25, 0.75}, dtype), Pack(wide, dtype)}, wide, 0.25, 0.75});
  }
  TensorInputs wide_from_network = from_network;
  wide_from_network.features = Pack(wide, DType::kFloat16);
  cases.push_back({wide_from_network, wide, 0.5, 0.5});
  if (with_jpeg) {
    cases.push_back(
        image_case(ImageEncoding::kJpeg, PixelFormat::kRgb, MakeGreyJpeg(kImage, kGrey)));
  }
  return cases;
}

absl::Status Check(const Case& test, const absl::Cord& bytes) {
  std::vector<float> grid(test.features.size() * kCells);
  cpu::ToFloat(std::string(bytes).data(), DType::kFloat32, std::ssize(grid), grid.data());
  for (size_t i = 0; i < grid.size(); ++i) {
    float weight = 0;
    if (i % kCells == kNearCell) weight = test.near_weight;
    if (i % kCells == kFarCell) weight = test.far_weight;
    const float expected = weight * test.features[i / kCells];
    if (!(std::abs(grid[i] - expected) < 1e-5F)) {
      return absl::InternalError(absl::StrCat("value ", i, " is ", grid[i], ", not ", expected));
    }
  }
  return absl::OkStatus();
}

}  // namespace

absl::Status SelfTest(const DeviceResources& device, cpu::ThreadPool& threads, Lane& lane,
                      bool with_jpeg) {
  // An executor, pool and caches of its own keep the test out of the server's budgets and counts.
  Backend& backend = device.backend;
  DeviceResources resources(device, /*plan_cache_bytes=*/0);
  const auto outputs = std::make_shared<OutputPool>(backend, kMiB, [] {});
  BufferCache staging(backend);
  InFlight in_flight;
  BEV_ASSIGN_OR_RETURN(
      const std::unique_ptr<Executor> executor,
      Executor::Create({backend, resources, threads, staging, in_flight, [] { return kMiB; },
                        [](const Model*, const absl::Status&) {},
                        [](AdmittedJob again) {
                          again.job.done(absl::InternalError("its own JPEG file failed the check"));
                        }},
                       /*frames=*/1));
  BEV_ASSIGN_OR_RETURN(Frame frame, EmptyFrame());
  for (const Case& test : Cases(with_jpeg)) {
    frame.inputs = test.inputs;
    frame.channels = static_cast<int>(test.features.size());
    frame.outputs.clear();
    frame.AddGridOutput();
    for (const std::unique_ptr<Slot>& slot : lane.slots) {
      absl::StatusOr<FrameResult> result;
      Job job{.frame = frame,
              .done = [&](absl::StatusOr<FrameResult> answer) { result = std::move(answer); }};
      std::vector<OutputLease> leases = outputs->TryReserve(std::array{frame.reply_bytes()});
      executor->Run(*slot,
                    {std::move(job), std::move(leases.front())});  // with no network, it answers
      BEV_RETURN_IF_ERROR(result.status());
      BEV_RETURN_IF_ERROR(Check(test, result->outputs[0].data));
    }
  }
  return absl::OkStatus();
}

}  // namespace bevserve

#include <cstdlib>
#include <mutex>

#include "absl/strings/str_cat.h"
#include "kernels/cpu/image.h"
#include "kernels/cpu/plan.h"
#include "kernels/cpu/planar.h"
#include "kernels/cpu/pool.h"
#include "server/backend/backend.h"

namespace bevserve {
namespace {

// What pooling reads, and the storage of whichever part had to be computed.
struct Encoded {
  DepthView depth;
  FeatureView features;
  std::vector<float> depth_storage;
  std::vector<float> feature_storage;
};

Encoded Encode(const StagedTensors& tensors, FrustumShape shape, cpu::ThreadPool& threads) {
  const TensorFormat& format = tensors.format;
  Encoded out{.depth = {tensors.depth, format.depth_dtype},
              .features = {tensors.features, format.feature_dtype, format.channels}};
  if (format.depth_is_logits) {
    out.depth_storage.resize(shape.points());
    cpu::Softmax(tensors.depth, format.depth_dtype, {shape.cameras, shape.depths, shape.pixels()},
                 out.depth_storage.data(), threads);
    out.depth = {out.depth_storage.data(), DType::kFloat32};
  }
  if (format.feature_layout == Layout::kChannelsFirst) {
    out.feature_storage.resize(int64_t{shape.rays()} * format.channels);
    cpu::ToChannelsLast(tensors.features, format.feature_dtype,
                        {shape.cameras, format.channels, shape.pixels()},
                        out.feature_storage.data(), threads);
    out.features.data = out.feature_storage.data();
  }
  return out;
}

Encoded Encode(const StagedImages& staged, FrustumShape shape, cpu::ThreadPool& threads) {
  std::vector<uint8_t> rgb(shape.cameras * staged.input.pixels() * 3);
  cpu::Resize(staged.images, staged.input, rgb.data(), threads);
  Encoded out;
  out.feature_storage.resize(int64_t{shape.rays()} * kColourChannels);
  cpu::EncodeColour(rgb.data(), shape.cameras, staged.input, staged.stride,
                    out.feature_storage.data(), threads);
  out.features = {out.feature_storage.data(), DType::kFloat32, kColourChannels};
  return out;
}

class CpuSlot final : public Slot {
 public:
  CpuSlot(std::shared_ptr<std::mutex> lane, cpu::ThreadPool& threads)
      : lane_(std::move(lane)), threads_(threads) {}

  absl::StatusOr<std::shared_ptr<const BackendPlan>> BuildPlan(
      const Projection& projection) override {
    return std::make_shared<PlanHolder<cpu::Plan>>(cpu::Plan(projection, threads_));
  }

  absl::StatusOr<Outcome> Run(const Work& work) override {
    const cpu::Plan& plan = PlanHolder<cpu::Plan>::Of(work);
    const std::scoped_lock turn(*lane_);
    Outcome outcome;
    Clock::time_point start = Clock::now();
    const Encoded encoded = std::visit(
        [&](const auto& parts) { return Encode(parts, plan.shape(), threads_); }, work.parts);
    outcome.times[Stage::kEncode] = SecondsSince(start);
    start = Clock::now();
    outcome.flags = cpu::Pool(plan, encoded.depth, encoded.features, work.grid, threads_);
    outcome.times[Stage::kPool] = SecondsSince(start);
    return outcome;
  }

 private:
  std::shared_ptr<std::mutex> lane_;
  cpu::ThreadPool& threads_;
};

class CpuBackend final : public Backend {
 public:
  std::string name() const override { return "cpu"; }
  std::string device() const override { return absl::StrCat(cpu::AvailableCores(), " CPU cores"); }
  DeviceMemory memory() const override { return {}; }

  absl::StatusOr<HostBuffer> AllocateHost(int64_t bytes) override {
    HostBuffer buffer(static_cast<std::byte*>(std::malloc(bytes)),
                      [](std::byte* memory) { std::free(memory); });
    if (buffer) return buffer;
    return absl::ResourceExhaustedError(absl::StrCat("no host memory for ", bytes, " bytes"));
  }

  absl::StatusOr<std::vector<std::unique_ptr<Slot>>> CreateLane(int slots,
                                                                cpu::ThreadPool& threads) override {
    const auto lane = std::make_shared<std::mutex>();
    std::vector<std::unique_ptr<Slot>> made(slots);
    for (auto& slot : made) slot = std::make_unique<CpuSlot>(lane, threads);
    return made;
  }
};

}  // namespace

std::unique_ptr<Backend> MakeCpuBackend() { return std::make_unique<CpuBackend>(); }

}  // namespace bevserve

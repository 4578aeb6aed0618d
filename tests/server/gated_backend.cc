#include "tests/server/gated_backend.h"

#include <cstring>

#include "kernels/status_macros.h"
#include "tests/support/status.h"

namespace bevserve {
namespace {

// Reports success and decodes nothing, as a GPU's engines may for a file that ends early.
class TrustingDecoder final : public JpegDecoder {
 public:
  explicit TrustingDecoder(Gate& gate) : gate_(gate) {}

  bool Accepts(std::string_view /*file*/) override { return true; }
  bool TryDecodeAsync(std::span<const Job> /*jobs*/, Stream& /*stream*/,
                      int32_t* unwritten) override {
    *unwritten = gate_.skips_jpegs() ? 1 : 0;
    return !gate_.refuses_jpegs();
  }

 private:
  Gate& gate_;
};

// Plans for points that are a metre nearer.
class WrongPlanner final : public Planner {
 public:
  explicit WrongPlanner(std::unique_ptr<Planner> real) : real_(std::move(real)) {}

  absl::StatusOr<std::shared_ptr<BackendPlan>> BuildAsync(const Projection& projection,
                                                          PoolKernel kernel,
                                                          Stream& stream) override {
    Projection shifted = projection;
    for (double& depth : shifted.depths) depth -= 1;
    return real_->BuildAsync(shifted, kernel, stream);
  }
  void Finish(BackendPlan& plan) override { real_->Finish(plan); }

 private:
  std::unique_ptr<Planner> real_;
};

class GatedBackend final : public Backend {
 public:
  GatedBackend(std::string name, Gate& gate)
      : name_(std::move(name)),
        real_(name_ == "cuda" ? Must(MakeCudaBackend({})) : MakeCpuBackend()),
        gate_(gate) {}

  std::string name() const override { return name_; }
  DeviceMemory memory() const override {
    return name_ == kEmulatedGpu ? DeviceMemory{.limit = 64 * kMiB} : real_->memory();
  }
  absl::StatusOr<DeviceBlock> AllocateAsync(int64_t bytes, Stream& stream) override {
    BEV_RETURN_IF_ERROR(gate_.Pass());
    return real_->AllocateAsync(bytes, stream);
  }
  absl::StatusOr<std::unique_ptr<Planner>> CreatePlanner() override {
    BEV_ASSIGN_OR_RETURN(std::unique_ptr<Planner> planner, real_->CreatePlanner());
    if (gate_.corrupt()) return std::make_unique<WrongPlanner>(std::move(planner));
    return planner;
  }
  std::unique_ptr<JpegDecoder> CreateJpegDecoder() override {
    return gate_.trusts_jpegs() ? std::make_unique<TrustingDecoder>(gate_)
                                : real_->CreateJpegDecoder();
  }

  std::string device() const override { return real_->device(); }
  absl::Status HasJpegEngines() const override { return real_->HasJpegEngines(); }
  absl::Status BindThread() const override { return real_->BindThread(); }
  KernelMemory ResizeMemory(std::span<const SourceImage> images, ImageSize input) const override {
    return real_->ResizeMemory(images, input);
  }
  PoolKernel ChoosePoolKernel(const Projection& projection, const EncodedView& inputs,
                              PlanUse use) const override {
    return real_->ChoosePoolKernel(projection, inputs, use);
  }
  int64_t PlanBytes(const Projection& projection, PoolKernel kernel) const override {
    return real_->PlanBytes(projection, kernel);
  }
  KernelMemory PoolMemory(const Projection& projection, PoolKernel kernel,
                          const EncodedView& inputs) const override {
    return real_->PoolMemory(projection, kernel, inputs);
  }
  KernelMemory DepthImageMemory(const DepthImageJob& job) const override {
    return real_->DepthImageMemory(job);
  }
  KernelMemory BoxMemory(const BoxDecoding& decoding) const override {
    return real_->BoxMemory(decoding);
  }
  KernelMemory PackMemory(const PackingJob& job) const override { return real_->PackMemory(job); }
  absl::StatusOr<HostBuffer> AllocateHost(int64_t bytes) override {
    return real_->AllocateHost(bytes);
  }
  absl::StatusOr<std::unique_ptr<Stream>> CreateStream(cpu::ThreadPool& threads) override {
    return real_->CreateStream(threads);
  }
  absl::StatusOr<std::unique_ptr<Event>> CreateEvent() override { return real_->CreateEvent(); }
  absl::StatusOr<std::unique_ptr<Workspace>> CreateWorkspace(bool on_host,
                                                             Priority priority) override {
    return real_->CreateWorkspace(on_host, priority);
  }

 private:
  std::string name_;
  std::unique_ptr<Backend> real_;
  Gate& gate_;
};

}  // namespace

std::unique_ptr<Backend> MakeGatedBackend(const std::string& name, Gate& gate) {
  return std::make_unique<GatedBackend>(name, gate);
}

}  // namespace bevserve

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

// Uploads zeros in place of what it is given.
class WrongStream final : public Stream {
 public:
  explicit WrongStream(std::unique_ptr<Stream> real) : real_(std::move(real)) {}

  absl::Status UploadAsync(std::byte* to, const std::byte* /*host*/, int64_t bytes) override {
    return real_->ZeroAsync(to, bytes);
  }

  absl::Status Record(Event& event) override { return real_->Record(event); }
  absl::Status OrderAfter(const Event& event) override { return real_->OrderAfter(event); }
  absl::Status Synchronise() override { return real_->Synchronise(); }
  absl::Status DownloadAsync(std::byte* host, const std::byte* from, int64_t bytes) override {
    return real_->DownloadAsync(host, from, bytes);
  }
  absl::Status CopyAsync(std::byte* to, const std::byte* from, int64_t bytes) override {
    return real_->CopyAsync(to, from, bytes);
  }
  absl::Status ZeroAsync(std::byte* to, int64_t bytes) override {
    return real_->ZeroAsync(to, bytes);
  }
  absl::Status WriteAsync(std::byte* to, std::span<const std::byte> host) override {
    return real_->WriteAsync(to, host);
  }
  cpu::ThreadPool* cpu_threads() const override { return real_->cpu_threads(); }
  cudaStream_t cuda_stream() const override { return real_->cuda_stream(); }

 private:
  std::unique_ptr<Stream> real_;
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
  absl::StatusOr<std::unique_ptr<Stream>> CreateStream(cpu::ThreadPool& threads) override {
    BEV_ASSIGN_OR_RETURN(std::unique_ptr<Stream> stream, real_->CreateStream(threads));
    if (gate_.corrupt()) return std::make_unique<WrongStream>(std::move(stream));
    return stream;
  }

  std::string device() const override { return real_->device(); }
  cudaMemPool_t cuda_pool() const override { return real_->cuda_pool(); }
  absl::Status BindThread() const override { return real_->BindThread(); }
  absl::StatusOr<HostBuffer> AllocateHost(int64_t bytes) override {
    return real_->AllocateHost(bytes);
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

StepOptions WithTrustingJpegEngines(Gate& gate) {
  return {.open_jpeg_engines = [&gate](const Backend& /*backend*/) {
    return JpegEngines([&gate] { return std::make_unique<TrustingDecoder>(gate); });
  }};
}

std::unique_ptr<Backend> MakeGatedBackend(const std::string& name, Gate& gate) {
  return std::make_unique<GatedBackend>(name, gate);
}

}  // namespace bevserve

#include <sys/mman.h>

#include <cstdlib>
#include <cstring>

#include "absl/strings/str_cat.h"
#include "kernels/status_macros.h"
#include "server/device/backend.h"
#include "server/device/cpu/cpu_stream.h"

namespace bevserve {
namespace {

absl::Status NoHostMemory(int64_t bytes) {
  return absl::ResourceExhaustedError(absl::StrCat("no host memory for ", bytes, " bytes"));
}

absl::StatusOr<HostBuffer> AllocateBuffer(int64_t bytes) {
  HostBuffer buffer(static_cast<std::byte*>(std::malloc(bytes)),
                    [](std::byte* memory) { std::free(memory); });
  if (buffer) return buffer;
  return NoHostMemory(bytes);
}

class CpuWorkspace final : public Workspace {
 public:
  Stream& stream() override { return stream_; }
  void* runtime_stream() const override { return nullptr; }
  absl::StatusOr<std::byte*> Allocate(int64_t bytes) override {
    BEV_ASSIGN_OR_RETURN(HostBuffer buffer, AllocateBuffer(bytes));
    return buffers_.emplace_back(std::move(buffer)).get();
  }
  absl::Status CopyAsync(std::byte* to, const std::byte* from, int64_t bytes) override {
    std::memcpy(to, from, bytes);
    return absl::OkStatus();
  }
  absl::Status ZeroAsync(std::byte* to, int64_t bytes) override {
    std::memset(to, 0, bytes);
    return absl::OkStatus();
  }

 private:
  cpu::ThreadPool no_helpers_{1};
  CpuStream stream_{no_helpers_};
  std::vector<HostBuffer> buffers_;
};

class CpuBackend final : public Backend {
 public:
  std::string name() const override { return "cpu"; }
  std::string device() const override { return absl::StrCat(cpu::AvailableCores(), " CPU cores"); }
  DeviceMemory memory() const override { return {}; }

  absl::StatusOr<DeviceBlock> AllocateAsync(int64_t bytes, Stream& /*stream*/) override {
    if (bytes == 0) return nullptr;
    BEV_ASSIGN_OR_RETURN(HostBuffer buffer, AllocateBuffer(bytes));
    return DeviceBlock(std::move(buffer));
  }

  absl::StatusOr<DeviceBlock> AllocateLastingAsync(int64_t bytes, Stream& stream) override {
    // Smaller blocks could use up the 65,530 mappings that Linux allows a process.
    constexpr int64_t kLeastMapped = 64 << 10;
    if (bytes < kLeastMapped) return AllocateAsync(bytes, stream);
    void* pages = mmap(nullptr, bytes, PROT_READ | PROT_WRITE,
                       MAP_PRIVATE | MAP_ANONYMOUS | MAP_POPULATE, -1, 0);
    if (pages == MAP_FAILED) return NoHostMemory(bytes);
    return DeviceBlock(static_cast<std::byte*>(pages),
                       [bytes](std::byte* start) { munmap(start, bytes); });
  }

  absl::StatusOr<HostBuffer> AllocateHost(int64_t bytes) override { return AllocateBuffer(bytes); }

  absl::StatusOr<std::unique_ptr<Stream>> CreateStream(cpu::ThreadPool& threads) override {
    return std::make_unique<CpuStream>(threads);
  }
  absl::StatusOr<std::unique_ptr<Event>> CreateEvent() override {
    return std::make_unique<CpuEvent>();
  }

  absl::StatusOr<std::unique_ptr<Workspace>> CreateWorkspace(bool on_host,
                                                             Priority /*priority*/) override {
    if (!on_host) return absl::FailedPreconditionError("it needs the cuda back end");
    return std::make_unique<CpuWorkspace>();
  }
};

}  // namespace

std::unique_ptr<Backend> MakeCpuBackend() { return std::make_unique<CpuBackend>(); }

}  // namespace bevserve

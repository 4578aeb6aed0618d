#include "server/frontend/shared_memory/regions.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/eventfd.h>
#include <sys/mman.h>
#include <sys/random.h>

#include <array>
#include <filesystem>

#include "absl/strings/escaping.h"
#include "absl/strings/numbers.h"
#include "absl/strings/strip.h"

namespace bevserve {
namespace {

constexpr int64_t kAlignment = 16;  // as the kernels load
constexpr int64_t kPage = 4096;
constexpr int64_t kGpuPage = 2 << 20;
constexpr int kFreeingMilliseconds = 20;

absl::Status Failed(const char* doing) { return absl::ErrnoToStatus(errno, doing); }

// Whoever knows a region's name can read it, so it must not be guessed.
absl::StatusOr<std::string> RandomName() {
  std::array<char, 16> bytes{};
  if (getrandom(bytes.data(), bytes.size(), 0) != std::ssize(bytes))
    return Failed("naming a region");
  return absl::BytesToHexString({bytes.data(), bytes.size()});
}

struct PinnedFile {
  MappedFile mapping;
  HostBuffer pinned;  // released first
};

}  // namespace

struct SharedRegions::Region {
  std::span<std::byte> bytes;
  std::shared_ptr<const void> owner;
  bool on_gpu = false;
};

absl::Status ClearSocketPath(const std::string& path, int type) {
  std::error_code error;
  if (!std::filesystem::exists(path, error)) return absl::OkStatus();
  if (!std::filesystem::is_socket(path, error))
    return Invalid(Printable(path), " exists, and is not a socket");
  if (OpenUnixSocket(path, type | SOCK_NONBLOCK, connect).ok() || errno != ECONNREFUSED)
    return Invalid(Printable(path), " is in use");
  std::filesystem::remove(path, error);
  return absl::OkStatus();
}

absl::StatusOr<std::unique_ptr<SharedRegions>> SharedRegions::Start(Options options,
                                                                    Backend& backend) {
  BEV_RETURN_IF_ERROR(ClearSocketPath(options.socket, SOCK_SEQPACKET));
  BEV_ASSIGN_OR_RETURN(Descriptor listener,
                       OpenUnixSocket(options.socket, SOCK_SEQPACKET | SOCK_NONBLOCK, bind));
  Descriptor stop(eventfd(0, EFD_CLOEXEC));
  if (!stop || listen(listener.get(), SOMAXCONN) != 0) return Failed("listening");
  return std::unique_ptr<SharedRegions>(
      new SharedRegions(std::move(options), backend, std::move(listener), std::move(stop)));
}

SharedRegions::SharedRegions(Options options, Backend& backend, Descriptor listener,
                             Descriptor stop)
    : options_(std::move(options)),
      backend_(backend),
      listener_(std::move(listener)),
      stop_(std::move(stop)),
      thread_([this] { Serve(); }) {}

SharedRegions::~SharedRegions() {
  eventfd_write(stop_.get(), 1);
  thread_.join();
  unlink(options_.socket.c_str());
}

absl::StatusOr<SharedBytes> SharedRegions::Find(std::string_view region, int64_t offset,
                                                int64_t size) const {
  const MutexLock lock(mutex_);
  const auto found = regions_.find(region);
  if (found == regions_.end()) {
    return absl::FailedPreconditionError(
        "region: this server has none of that name; was it closed, or opened on another?");
  }
  const std::span<std::byte> bytes = found->second->bytes;
  if (offset < 0 || offset % kAlignment != 0)
    return Invalid("offset: ", offset, " is not 0, or a multiple of ", kAlignment, " above it");
  if (size < 1 || size > std::ssize(bytes) - offset)
    return Invalid("size: ", size, " bytes from ", offset, " do not lie in a region of ",
                   bytes.size());
  return SharedBytes{bytes.subspan(offset, size), found->second, found->second->on_gpu};
}

void SharedRegions::Serve() {
  std::vector<Connection> connections;
  while (true) {
    std::vector<pollfd> watched{{stop_.get(), POLLIN}, {listener_.get(), POLLIN}};
    for (const Connection& connection : connections)
      watched.push_back({connection.socket.get(), POLLIN});
    poll(watched.data(), watched.size(), dropped_.empty() ? -1 : kFreeingMilliseconds);
    if (watched[0].revents != 0) return;
    // The oldest first, so that a region that was closed makes room for one asked for since.
    for (size_t i = 0; i < connections.size(); ++i) {
      if (watched[i + 2].revents != 0 && !Answer(connections[i]))
        connections[i].socket = Descriptor();
    }
    std::erase_if(connections, [](const Connection& connection) { return !connection.socket; });
    FreeUnused();
    if (watched[1].revents == 0) continue;
    Descriptor accepted(accept4(listener_.get(), nullptr, nullptr, SOCK_CLOEXEC | SOCK_NONBLOCK));
    if (!accepted) {
      poll(watched.data(), 1, kFreeingMilliseconds);  // out of descriptors, most likely
    } else if (connections.size() < kMostConnections) {
      connections.push_back({std::move(accepted)});
    } else {
      Send(accepted, {absl::StrCat("the server has ", kMostConnections, " connections open")});
    }
  }
}

// Whether to keep the connection. Anything after its request ends it.
bool SharedRegions::Answer(Connection& connection) {
  const std::string request = Receive(connection.socket, /*wants_descriptor=*/false).text;
  if (connection.region.empty() && !request.empty()) {
    FreeUnused();
    absl::StatusOr<SocketMessage> made = Make(request);
    if (made.ok()) connection.region = made->text;
    if (Send(connection.socket,
             made.ok() ? *std::move(made) : SocketMessage{std::string(made.status().message())}) &&
        !connection.region.empty())
      return true;
  }
  Drop(connection.region);
  return false;
}

absl::StatusOr<SocketMessage> SharedRegions::Make(std::string_view request) {
  const bool on_gpu = absl::ConsumePrefix(&request, "gpu ");
  int64_t size = 0;
  if (!absl::SimpleAtoi(request, &size) || size < 1)
    return Invalid(Quote(request), " is not a number of bytes");
  if (const MutexLock lock(mutex_); regions_.size() >= kMostRegions)
    return Invalid("the server has ", kMostRegions, " regions open already");
  BEV_ASSIGN_OR_RETURN(std::string name, RandomName());
  Descriptor file;
  BEV_ASSIGN_OR_RETURN(Region region, on_gpu ? MakeOnGpu(size, file) : MakeOnHost(size, file));
  Count(region, 1);
  const MutexLock lock(mutex_);
  regions_.emplace(name, std::make_shared<const Region>(std::move(region)));
  return SocketMessage{std::move(name), std::move(file)};
}

absl::StatusOr<SharedRegions::Region> SharedRegions::MakeOnHost(int64_t size, Descriptor& file) {
  if (const int64_t left = options_.most_bytes - bytes_; size > left / kPage * kPage)
    return Invalid("--shared-memory-mib leaves ", left, " bytes, not ", size);
  size = (size + kPage - 1) / kPage * kPage;
  file = Descriptor(memfd_create("bevserve", MFD_CLOEXEC | MFD_ALLOW_SEALING));
  if (!file || ftruncate(file.get(), size) != 0 ||
      fcntl(file.get(), F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL) != 0)
    return Failed("making a region");
  BEV_ASSIGN_OR_RETURN(MappedFile mapping, MappedFile::Of(file, size));
  const std::span<std::byte> bytes = mapping.bytes();
  BEV_ASSIGN_OR_RETURN(HostBuffer pinned, backend_.Pin(bytes));
  return Region{bytes, std::make_shared<PinnedFile>(std::move(mapping), std::move(pinned))};
}

absl::StatusOr<SharedRegions::Region> SharedRegions::MakeOnGpu(int64_t size, Descriptor& file) {
  if (const int64_t left = options_.most_gpu_bytes - gpu_bytes_; size > left / kGpuPage * kGpuPage)
    return Invalid("--shared-gpu-memory-mib leaves ", left, " bytes, not ", size);
  BEV_ASSIGN_OR_RETURN(ExportedMemory memory, backend_.AllocateForExport(size));
  file = Descriptor(memory.descriptor);
  return Region{memory.bytes, std::move(memory.owner), /*on_gpu=*/true};
}

void SharedRegions::Count(const Region& region, int sign) {
  (region.on_gpu ? gpu_bytes_ : bytes_) += sign * std::ssize(region.bytes);
  options_.on_change(bytes_, gpu_bytes_);
}

void SharedRegions::Drop(const std::string& region) {
  const MutexLock lock(mutex_);
  if (auto entry = regions_.extract(region)) dropped_.push_back(std::move(entry.mapped()));
}

void SharedRegions::FreeUnused() {
  std::erase_if(dropped_, [this](const std::shared_ptr<const Region>& region) {
    if (region.use_count() > 1) return false;
    Count(*region, -1);
    return true;
  });
}

}  // namespace bevserve

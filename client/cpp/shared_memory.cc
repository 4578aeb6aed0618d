#include "client/cpp/shared_memory.h"

#include <map>
#include <mutex>
#include <optional>

#include "common/unix_socket.h"

namespace bevserve::client {
namespace {

// The regions that this process has opened, by name.
struct OpenRegions {
  std::mutex mutex;
  std::map<std::string, std::weak_ptr<const MappedFile>> open;  // guarded by mutex
};

OpenRegions& Regions() {
  static OpenRegions regions;
  return regions;
}

void Register(const std::string& name, const std::shared_ptr<const MappedFile>& mapping) {
  const std::scoped_lock lock(Regions().mutex);
  std::erase_if(Regions().open, [](const auto& entry) { return entry.second.expired(); });
  Regions().open[name] = mapping;
}

// Empty if the range is not within the region.
std::optional<std::string_view> Slice(std::span<const std::byte> region,
                                      const v1::SharedRange& range) {
  if (range.offset() < 0 || range.size() < 0 || range.size() > std::ssize(region) - range.offset())
    return std::nullopt;
  return std::string_view(reinterpret_cast<const char*>(region.data()) + range.offset(),
                          range.size());
}

}  // namespace

struct SharedMemory::Region {
  Descriptor connection;
  std::string name;
  MappedFile mapping;
};

absl::StatusOr<SharedMemory> SharedMemory::Open(const std::string& socket, int64_t bytes) {
  if (socket.empty())
    return absl::FailedPreconditionError("the server has no --shared-memory-socket");
  BEV_ASSIGN_OR_RETURN(
      Descriptor connection,
      Within("is the server on this host? ", OpenUnixSocket(socket, SOCK_SEQPACKET, connect)));
  Send(connection, {absl::StrCat(bytes)});
  SocketMessage answer = Receive(connection, /*wants_descriptor=*/true);
  if (!answer.enclosed)
    return absl::FailedPreconditionError("the server gave no shared memory: " +
                                         Printable(answer.text));
  BEV_ASSIGN_OR_RETURN(MappedFile mapping, MappedFile::Of(answer.enclosed, bytes));
  const auto region = std::make_shared<Region>(
      Region{std::move(connection), std::move(answer.text), std::move(mapping)});
  Register(region->name, {region, &region->mapping});
  return SharedMemory(region);
}

std::span<std::byte> SharedMemory::bytes() const { return region_->mapping.bytes(); }

v1::SharedRange SharedMemory::Range(int64_t offset, int64_t size) const {
  v1::SharedRange range;
  range.set_region(region_->name);
  range.set_offset(offset);
  range.set_size(size);
  return range;
}

absl::Status SharedMemory::Adopt(v1::Frame& frame) const {
  const auto room = [](const v1::Tensor& tensor) {
    return static_cast<int64_t>(tensor.data().size() + 255) / 256 * 256;
  };
  int64_t end = 0;
  for (const v1::Tensor& tensor : frame.inputs()) end += room(tensor);
  if (end >= std::ssize(bytes()))
    return Invalid("the inputs take ", end, " bytes, and the shared memory has ", bytes().size());
  *frame.mutable_reply_to() = Range(end, std::ssize(bytes()) - end);
  int64_t offset = 0;
  for (v1::Tensor& tensor : *frame.mutable_inputs()) {
    if (tensor.data().empty()) continue;
    std::byte* out = &bytes()[offset];
    for (const std::string_view chunk : tensor.data().Chunks())
      out = static_cast<std::byte*>(mempcpy(out, chunk.data(), chunk.size()));
    *tensor.mutable_shared() = Range(offset, static_cast<int64_t>(tensor.data().size()));
    offset += room(tensor);
    tensor.clear_data();
  }
  return absl::OkStatus();
}

absl::Status SharedMemory::Resolve(v1::FrameResult& result) const {
  for (v1::Tensor& tensor : *result.mutable_outputs()) {
    const v1::SharedRange& range = tensor.shared();
    if (range.region() != region_->name) continue;
    const std::optional<std::string_view> data = Slice(bytes(), range);
    if (!data) return absl::InternalError("an output lies outside the shared memory");
    tensor.set_data(absl::MakeCordFromExternal(*data, [region = region_] {}));
  }
  return absl::OkStatus();
}

void SharedMemory::CopyOut(v1::Tensor& tensor) {
  if (!tensor.has_shared()) return;
  std::unique_lock lock(Regions().mutex);
  const auto entry = Regions().open.find(tensor.shared().region());
  if (entry == Regions().open.end()) return;
  const std::shared_ptr<const MappedFile> mapping = entry->second.lock();
  lock.unlock();
  const auto data = mapping ? Slice(mapping->bytes(), tensor.shared()) : std::nullopt;
  if (!data) return;
  tensor.set_data(*data);
  tensor.clear_shared();
}

}  // namespace bevserve::client

#include "server/steps/load/staging.h"

#include <cstring>

namespace bevserve {

void CopyToArray(const absl::Cord& data, std::byte* out) {
  for (const std::string_view chunk : data.Chunks()) {
    std::memcpy(out, chunk.data(), chunk.size());
    out += chunk.size();
  }
}

absl::Status UploadAsync(const LoadContext& context, InputPlace place, int64_t offset,
                         int64_t bytes) {
  if (place.device.space != Buffer::Space::kDevice || bytes <= 0) return absl::OkStatus();
  return context.stream.UploadAsync(context.memory.At(place.device + offset),
                                    context.memory.At(place.host + offset), bytes);
}

}  // namespace bevserve

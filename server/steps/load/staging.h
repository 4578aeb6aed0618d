// What the two loaders share.
#pragma once

#include <cstddef>
#include <cstdint>

#include "absl/strings/cord.h"
#include "server/program/program_builder.h"

namespace bevserve {

void CopyToArray(const absl::Cord& data, std::byte* out);

// Enqueues a copy of these bytes of an input to the device, unless the device is the host.
absl::Status UploadAsync(const LoadContext& context, InputPlace place, int64_t offset,
                         int64_t bytes);

}  // namespace bevserve

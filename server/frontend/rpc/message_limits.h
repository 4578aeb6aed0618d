#pragma once

#include <google/protobuf/descriptor.h>
#include <google/protobuf/io/zero_copy_stream.h>

#include <cstdint>

#include "absl/status/status.h"

namespace bevserve {

// Parsed, two bytes of a request can become a hundred. These bound that, with room for 128 frames
// of 32 cameras.
inline constexpr int64_t kMaxMessageParts = 32768;
inline constexpr int64_t kMaxBytesBesidePayloads = int64_t{8} << 20;

// Walks a serialised message of this type without allocating, and refuses it if it is malformed or
// passes those limits.
absl::Status CheckMessageLimits(google::protobuf::io::ZeroCopyInputStream& bytes,
                                const google::protobuf::Descriptor& type);

}  // namespace bevserve

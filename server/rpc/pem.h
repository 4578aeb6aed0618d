// Checks of TLS files, which gRPC would otherwise find wanting only at a client's handshake.
#pragma once

#include <string_view>

#include "absl/status/status.h"

namespace bevserve {

// One or more certificates, none of them cut short.
absl::Status CheckCertificates(std::string_view pem);

// An unencrypted key that belongs to the first certificate of `chain`.
absl::Status CheckKey(std::string_view pem, std::string_view chain);

}  // namespace bevserve

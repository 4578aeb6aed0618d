// Checks of TLS files, which gRPC would otherwise find wanting only at a client's handshake. Which
// keys are too weak is decided by OpenSSL's security level, as it is for gRPC.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/time/time.h"

namespace bevserve {

// One or more certificates, none of them cut short.
absl::Status CheckCertificates(std::string_view pem);

// An unencrypted key that belongs to the first certificate of `chain`.
absl::Status CheckKey(std::string_view pem, std::string_view chain);

// Runs a TLS handshake in memory, with a client that checks everything but the server's name and
// who its root is. Returns when the first certificate on the path to that root expires. The
// arguments must have passed the checks above.
absl::StatusOr<absl::Time> CheckHandshake(std::string_view chain, std::string_view key);

struct Authorities {
  absl::Time expiry = absl::InfinitePast();  // of the usable one that lasts longest
  std::vector<std::string> unusable;         // which of the others, and why
};

// Fails if no certificate in `pem` could vouch for a client now. A bundle may hold some that
// cannot, as it does while one authority replaces another.
absl::StatusOr<Authorities> CheckAuthorities(std::string_view pem);

}  // namespace bevserve

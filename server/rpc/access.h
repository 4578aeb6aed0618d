#pragma once

#include <array>
#include <functional>
#include <memory>
#include <mutex>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "server/config/rpc_options.h"

namespace bevserve {

// The contents of the TLS files, checked.
struct TlsFiles {
  std::string certificate;
  std::string key;
  std::string client_authority;

  bool operator==(const TlsFiles&) const = default;
};

// Who may call: follows the TLS and token files as they change.
class Access {
 public:
  using UseTls = std::function<absl::Status(const TlsFiles&)>;

  Access(AccessOptions options, UseTls use_tls)
      : options_(std::move(options)), use_tls_(std::move(use_tls)) {}

  // Each reads its files, and returns whether they have changed. After an error the last good ones
  // stay in use. For one thread at a time.
  absl::StatusOr<bool> LoadTls();
  absl::StatusOr<bool> LoadTokens();

  // Checks a call's `authorization` header, in a time that says nothing of any token. Thread-safe.
  absl::Status Authorise(std::string_view header) const;

 private:
  using Digest = std::array<unsigned char, 32>;
  static Digest DigestOf(std::string_view token);

  const AccessOptions options_;
  const UseTls use_tls_;
  TlsFiles tls_;
  mutable std::mutex mutex_;
  std::vector<Digest> tokens_;  // guarded by mutex_
};

}  // namespace bevserve

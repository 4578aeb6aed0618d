#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "server/core/mutex.h"
#include "server/frontend/rpc/rpc_options.h"

namespace bevserve {

// The contents of the TLS files.
struct TlsFiles {
  std::string certificate;
  std::string key;
  std::string client_authority;

  bool operator==(const TlsFiles&) const = default;
};

// When the files in use stop working. It is the infinite future for one that was not given.
struct TlsExpiry {
  absl::Time certificate = absl::InfiniteFuture();
  absl::Time client_authority = absl::InfiniteFuture();
};

// Who may call: follows the TLS and token files as they change.
class Access {
 public:
  using UseTls = std::function<absl::Status(const TlsFiles&)>;

  Access(AccessOptions options, UseTls use_tls)
      : options_(std::move(options)), use_tls_(std::move(use_tls)) {}

  // Each reads its files, and returns whether they have changed. After an error the last good ones
  // stay in use, but a token file that is missing or has no token at two calls in a row revokes
  // every token. For one thread at a time, as is tls_expiry().
  absl::StatusOr<bool> LoadTls();
  absl::StatusOr<bool> LoadTokens();

  const TlsExpiry& tls_expiry() const { return tls_expiry_; }
  size_t token_count() const;

  // Checks a call's `authorization` header, in a time that says nothing of any token. Thread-safe.
  absl::Status Authorise(std::string_view header) const;

 private:
  const AccessOptions options_;
  const UseTls use_tls_;
  std::optional<TlsFiles> tls_;  // in use
  TlsExpiry tls_expiry_;
  bool found_no_token_ = false;  // at the last LoadTokens()
  mutable Mutex mutex_;
  std::vector<std::string> token_digests_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace bevserve

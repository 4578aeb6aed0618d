#include "server/frontend/rpc/access.h"

#include <openssl/crypto.h>
#include <spdlog/spdlog.h>

#include <utility>

#include "absl/strings/match.h"
#include "common/read_file.h"
#include "common/tokens.h"
#include "server/core/sha256.h"
#include "server/frontend/rpc/pem.h"

namespace bevserve {
namespace {

absl::StatusOr<std::string> ReadPem(const char* flag, const std::string& path) {
  if (path.empty()) return "";
  BEV_ASSIGN_OR_RETURN(const std::string file, Within(absl::StrCat(flag, ": "), ReadFile(path)));
  return std::string(absl::StripPrefix(file, "\xEF\xBB\xBF"));
}

// What goes before an error in a file's contents.
std::string Naming(const char* flag, const std::string& path) {
  return absl::StrCat(flag, ": ", Printable(path), ": ");
}

absl::StatusOr<TlsExpiry> CheckTls(const TlsFiles& files, const AccessOptions& paths) {
  TlsExpiry expiry;
  const std::string certificate = Naming("--tls-cert", paths.certificate);
  BEV_RETURN_IF_ERROR(Within(certificate, CheckCertificates(files.certificate)));
  BEV_RETURN_IF_ERROR(
      Within(Naming("--tls-key", paths.key), CheckKey(files.key, files.certificate)));
  BEV_ASSIGN_OR_RETURN(expiry.certificate,
                       Within(certificate, CheckHandshake(files.certificate, files.key)));
  if (paths.client_authority.empty()) return expiry;
  const std::string authority = Naming("--tls-client-ca", paths.client_authority);
  BEV_ASSIGN_OR_RETURN(const Authorities authorities,
                       Within(authority, CheckAuthorities(files.client_authority)));
  for (const std::string& problem : authorities.unusable)
    spdlog::warn("{}the clients of one authority will be refused: {}", authority, problem);
  expiry.client_authority = authorities.expiry;
  return expiry;
}

}  // namespace

absl::StatusOr<bool> Access::LoadTls() {
  if (options_.certificate.empty()) return false;
  TlsFiles files;
  BEV_ASSIGN_OR_RETURN(files.certificate, ReadPem("--tls-cert", options_.certificate));
  BEV_ASSIGN_OR_RETURN(files.key, ReadPem("--tls-key", options_.key));
  BEV_ASSIGN_OR_RETURN(files.client_authority,
                       ReadPem("--tls-client-ca", options_.client_authority));
  if (files == tls_) return false;
  // Files that were refused are checked again each time, since they may have become valid.
  BEV_ASSIGN_OR_RETURN(const TlsExpiry expiry, CheckTls(files, options_));
  BEV_RETURN_IF_ERROR(use_tls_(files));
  tls_ = std::move(files);
  tls_expiry_ = expiry;
  return true;
}

absl::StatusOr<bool> Access::LoadTokens() {
  if (options_.tokens.empty()) return false;
  const auto tokens = Within("--token-file: ", ParseFile(options_.tokens, ParseTokenLines));
  const bool none = tokens.ok() ? tokens->empty() : absl::IsNotFound(tokens.status());
  // Once proves nothing: a file is empty while it is rewritten in place, and a read can miss it
  // while Kubernetes swaps a Secret's folder.
  if (std::exchange(found_no_token_, none) && none) {
    const MutexLock lock(mutex_);
    token_digests_.clear();
  }
  BEV_RETURN_IF_ERROR(tokens.status());
  if (none) return Invalid(Naming("--token-file", options_.tokens), "it holds no token");
  std::vector<std::string> digests(tokens->size());
  std::ranges::transform(*tokens, digests.begin(), Sha256);
  const MutexLock lock(mutex_);
  return std::exchange(token_digests_, digests) != digests;
}

size_t Access::token_count() const {
  const MutexLock lock(mutex_);
  return token_digests_.size();
}

absl::Status Access::Authorise(std::string_view header) const {
  if (options_.tokens.empty()) return absl::OkStatus();
  constexpr std::string_view kScheme = "Bearer ";
  if (!absl::StartsWithIgnoreCase(header, kScheme)) {
    return absl::UnauthenticatedError("this server needs the header `authorization: Bearer TOKEN`");
  }
  // Digests are all of one length, so comparing them does not give a token's away.
  const std::string given = Sha256(header.substr(kScheme.size()));
  bool known = false;
  const MutexLock lock(mutex_);
  for (const std::string& token : token_digests_)
    known |= CRYPTO_memcmp(token.data(), given.data(), given.size()) == 0;
  return known ? absl::OkStatus() : absl::UnauthenticatedError("the bearer token is not known");
}

}  // namespace bevserve

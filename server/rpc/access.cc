#include "server/rpc/access.h"

#include <openssl/crypto.h>
#include <openssl/sha.h>

#include <utility>

#include "absl/strings/match.h"
#include "kernels/read_file.h"
#include "proto/tokens.h"
#include "server/rpc/pem.h"

namespace bevserve {
namespace {

template <typename Check>
absl::StatusOr<std::string> ReadPem(const char* flag, const std::string& path, Check check) {
  if (path.empty()) return "";
  return Within(flag, ParseFile(path, [&](std::string_view file) -> absl::StatusOr<std::string> {
                  file = absl::StripPrefix(file, "\xEF\xBB\xBF");
                  BEV_RETURN_IF_ERROR(check(file));
                  return std::string(file);
                }));
}

}  // namespace

absl::StatusOr<bool> Access::LoadTls() {
  TlsFiles files;
  const auto check_key = [&](std::string_view pem) { return CheckKey(pem, files.certificate); };
  BEV_ASSIGN_OR_RETURN(files.certificate,
                       ReadPem("--tls-cert: ", options_.certificate, CheckCertificates));
  BEV_ASSIGN_OR_RETURN(files.key, ReadPem("--tls-key: ", options_.key, check_key));
  BEV_ASSIGN_OR_RETURN(files.client_authority,
                       ReadPem("--tls-client-ca: ", options_.client_authority, CheckCertificates));
  if (files == tls_) return false;
  BEV_RETURN_IF_ERROR(use_tls_(files));
  tls_ = std::move(files);
  return true;
}

absl::StatusOr<bool> Access::LoadTokens() {
  if (options_.tokens.empty()) return false;
  BEV_ASSIGN_OR_RETURN(const std::vector<std::string> tokens,
                       Within("--token-file: ", ParseFile(options_.tokens, ParseTokens)));
  std::vector<Digest> digests(tokens.size());
  std::ranges::transform(tokens, digests.begin(), DigestOf);
  const std::scoped_lock lock(mutex_);
  return std::exchange(tokens_, digests) != digests;
}

// Digests are all of one length, so comparing them does not give a token's away.
Access::Digest Access::DigestOf(std::string_view token) {
  Digest digest{};
  SHA256(reinterpret_cast<const unsigned char*>(token.data()), token.size(), digest.data());
  return digest;
}

absl::Status Access::Authorise(std::string_view header) const {
  if (options_.tokens.empty()) return absl::OkStatus();
  constexpr std::string_view kScheme = "Bearer ";
  if (!absl::StartsWithIgnoreCase(header, kScheme)) {
    return absl::UnauthenticatedError("this server needs the header `authorization: Bearer TOKEN`");
  }
  const Digest given = DigestOf(header.substr(kScheme.size()));
  bool known = false;
  const std::scoped_lock lock(mutex_);
  for (const Digest& token : tokens_)
    known |= CRYPTO_memcmp(token.data(), given.data(), given.size()) == 0;
  return known ? absl::OkStatus() : absl::UnauthenticatedError("the bearer token is not known");
}

}  // namespace bevserve

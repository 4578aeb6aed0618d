#include "server/frontend/rpc/pem.h"

#include <openssl/err.h>
#include <openssl/pem.h>
#include <openssl/ssl.h>

#include <algorithm>
#include <array>
#include <memory>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/str_join.h"
#include "common/quote.h"
#include "kernels/status_macros.h"

namespace bevserve {
namespace {

using Source = std::unique_ptr<BIO, decltype(&BIO_free)>;
using Certificate = std::unique_ptr<X509, decltype(&X509_free)>;
using Key = std::unique_ptr<EVP_PKEY, decltype(&EVP_PKEY_free)>;
using Context = std::unique_ptr<SSL_CTX, decltype(&SSL_CTX_free)>;
using TlsSession = std::unique_ptr<SSL, decltype(&SSL_free)>;

// More than a handshake needs, even if the chain fills the buffer between the ends several times.
constexpr int kMostHandshakeRounds = 32;
// As at OpenSSL's default security level. It rules out SHA-1 and MD5.
constexpr int kMinSignatureBits = 112;

Source Open(std::string_view pem) {
  return {BIO_new_mem_buf(pem.data(), static_cast<int>(pem.size())), BIO_free};
}

// Without this, OpenSSL would ask on the terminal.
int NoPassword(char* /*out*/, int /*size*/, int /*writing*/, void* /*data*/) { return -1; }

Certificate Next(const Source& source) {
  return {PEM_read_bio_X509(source.get(), nullptr, NoPassword, nullptr), X509_free};
}

Key ReadKey(std::string_view pem) {
  return {PEM_read_bio_PrivateKey(Open(pem).get(), nullptr, NoPassword, nullptr), EVP_PKEY_free};
}

absl::Time TimeOf(const ASN1_TIME* time) {
  std::tm parts{};
  ASN1_TIME_to_tm(time, &parts);
  return absl::FromTM(parts, absl::UTCTimeZone());
}

absl::Time ExpiryOf(const X509* certificate) { return TimeOf(X509_get0_notAfter(certificate)); }

// As in: "/CN=a", valid from 2026-01-01T00:00:00Z to 2026-02-01T00:00:00Z: certificate has expired
std::string Describe(const X509* certificate, std::string_view problem) {
  std::array<char, 256> subject{};
  X509_NAME_oneline(X509_get_subject_name(certificate), subject.data(), subject.size());
  const auto text = [](absl::Time time) {
    return absl::FormatTime("%Y-%m-%dT%H:%M:%SZ", time, absl::UTCTimeZone());
  };
  return absl::StrCat(Quote(subject.data()), ", valid from ",
                      text(TimeOf(X509_get0_notBefore(certificate))), " to ",
                      text(ExpiryOf(certificate)), ": ", problem);
}

std::string OpenSslReason() {
  const char* reason = ERR_reason_error_string(ERR_peek_error());
  return reason == nullptr ? "OpenSSL gives no reason" : reason;
}

// The verify callback of the trial's client. It keeps the fault in the session's string.
int ForgiveUnknownRoot(int passed, X509_STORE_CTX* verification) {
  const int error = X509_STORE_CTX_get_error(verification);
  if (passed == 1 || error == X509_V_ERR_UNABLE_TO_GET_ISSUER_CERT_LOCALLY ||
      error == X509_V_ERR_DEPTH_ZERO_SELF_SIGNED_CERT ||
      error == X509_V_ERR_SELF_SIGNED_CERT_IN_CHAIN) {
    return 1;
  }
  const auto* session = static_cast<SSL*>(
      X509_STORE_CTX_get_ex_data(verification, SSL_get_ex_data_X509_STORE_CTX_idx()));
  *static_cast<std::string*>(SSL_get_app_data(session)) =
      Describe(X509_STORE_CTX_get_current_cert(verification), X509_verify_cert_error_string(error));
  return 0;
}

// A root's signature of itself does not matter.
bool HasWeakSignature(X509* certificate) {
  int bits = 0;
  return X509_self_signed(certificate, /*verify_signature=*/0) != 1 &&
         X509_get_signature_info(certificate, nullptr, nullptr, &bits, nullptr) == 1 &&
         bits < kMinSignatureBits;
}

// With the calls that gRPC makes, which refuse weak keys.
absl::Status UseIdentity(SSL_CTX* context, std::string_view chain, std::string_view key) {
  const Source source = Open(chain);
  for (bool leaf = true; const Certificate certificate = Next(source); leaf = false) {
    // The handshake would miss this in the last certificate, whose issuer it does not have.
    if (HasWeakSignature(certificate.get()))
      return Invalid(Describe(certificate.get(), "its signature is too weak; sign with SHA-256"));
    if ((leaf ? SSL_CTX_use_certificate(context, certificate.get())
              : SSL_CTX_add1_chain_cert(context, certificate.get())) != 1) {
      return Invalid(Describe(certificate.get(), OpenSslReason()),
                     "; use RSA of 2048 bits or more, or P-256");
    }
  }
  ERR_clear_error();  // from reaching the end of the file
  if (SSL_CTX_use_PrivateKey(context, ReadKey(key).get()) != 1) return Invalid(OpenSslReason());
  return absl::OkStatus();
}

// Whether the handshake succeeds.
bool Handshake(SSL* client, SSL* server) {
  BIO* client_end = nullptr;
  BIO* server_end = nullptr;
  if (BIO_new_bio_pair(&client_end, 0, &server_end, 0) != 1) return false;
  SSL_set_bio(client, client_end, client_end);
  SSL_set_bio(server, server_end, server_end);
  for (int round = 0; round < kMostHandshakeRounds; ++round) {
    const int connected = SSL_connect(client);
    if (connected == 1) return true;
    if (SSL_get_error(client, connected) == SSL_ERROR_SSL ||
        SSL_get_error(server, SSL_accept(server)) == SSL_ERROR_SSL) {
      break;
    }
  }
  return false;
}

// Checks the dates and strength of a certificate that is itself trusted. Returns an X509_V_ code.
int VerifyTrusted(X509* certificate, int security_level) {
  const std::unique_ptr<X509_STORE, decltype(&X509_STORE_free)> store(X509_STORE_new(),
                                                                      X509_STORE_free);
  const std::unique_ptr<X509_STORE_CTX, decltype(&X509_STORE_CTX_free)> verification(
      X509_STORE_CTX_new(), X509_STORE_CTX_free);
  if (!store || !verification || X509_STORE_add_cert(store.get(), certificate) != 1 ||
      X509_STORE_CTX_init(verification.get(), store.get(), certificate, nullptr) != 1) {
    return X509_V_ERR_OUT_OF_MEM;
  }
  X509_STORE_CTX_set_flags(verification.get(), X509_V_FLAG_PARTIAL_CHAIN);
  X509_VERIFY_PARAM_set_auth_level(X509_STORE_CTX_get0_param(verification.get()), security_level);
  if (X509_verify_cert(verification.get()) == 1) return X509_V_OK;
  return X509_STORE_CTX_get_error(verification.get());
}

}  // namespace

absl::Status CheckCertificates(std::string_view pem) {
  const absl::Cleanup forget_errors = ERR_clear_error;
  const Source source = Open(pem);
  int count = 0;
  while (Next(source)) ++count;
  if (count > 0 && ERR_GET_REASON(ERR_peek_last_error()) == PEM_R_NO_START_LINE)
    return absl::OkStatus();
  return Invalid("it is not whole certificates in PEM form");
}

absl::Status CheckKey(std::string_view pem, std::string_view chain) {
  const absl::Cleanup forget_errors = ERR_clear_error;
  const Key key = ReadKey(pem);
  if (!key) return Invalid("it is not an unencrypted private key in PEM form");
  const Certificate certificate = Next(Open(chain));
  if (certificate && X509_check_private_key(certificate.get(), key.get()) == 1)
    return absl::OkStatus();
  return Invalid("it is not the key of the certificate");
}

absl::StatusOr<absl::Time> CheckHandshake(std::string_view chain, std::string_view key) {
  const absl::Cleanup forget_errors = ERR_clear_error;
  const Context context(SSL_CTX_new(TLS_method()), SSL_CTX_free);
  if (!context) return absl::InternalError(OpenSslReason());
  // gRPC offers only this group, which rules out TLS 1.2 for keys on other curves.
  SSL_CTX_set1_groups_list(context.get(), "P-256");
  const TlsSession client(SSL_new(context.get()), SSL_free);
  BEV_RETURN_IF_ERROR(UseIdentity(context.get(), chain, key));
  const TlsSession server(SSL_new(context.get()), SSL_free);
  if (!client || !server) return absl::InternalError(OpenSslReason());

  std::string fault;
  SSL_set_app_data(client.get(), &fault);
  SSL_set_verify(client.get(), SSL_VERIFY_PEER, ForgiveUnknownRoot);
  // Without this, the dates of the last certificate are checked only if it is a root.
  X509_VERIFY_PARAM_set_flags(SSL_get0_param(client.get()), X509_V_FLAG_PARTIAL_CHAIN);
  if (!Handshake(client.get(), server.get()))
    return Invalid("a TLS handshake with it fails: ", fault.empty() ? OpenSslReason() : fault);

  const STACK_OF(X509)* path = SSL_get0_verified_chain(client.get());
  absl::Time expiry = absl::InfiniteFuture();
  for (int i = 0; i < sk_X509_num(path); ++i)
    expiry = std::min(expiry, ExpiryOf(sk_X509_value(path, i)));
  return expiry;
}

absl::StatusOr<Authorities> CheckAuthorities(std::string_view pem) {
  BEV_RETURN_IF_ERROR(CheckCertificates(pem));
  const absl::Cleanup forget_errors = ERR_clear_error;
  const Context defaults(SSL_CTX_new(TLS_method()), SSL_CTX_free);
  if (!defaults) return absl::InternalError(OpenSslReason());
  Authorities authorities;
  const Source source = Open(pem);
  while (const Certificate certificate = Next(source)) {
    const int error = VerifyTrusted(certificate.get(), SSL_CTX_get_security_level(defaults.get()));
    if (error == X509_V_OK) {
      authorities.expiry = std::max(authorities.expiry, ExpiryOf(certificate.get()));
    } else {
      authorities.unusable.push_back(
          Describe(certificate.get(), X509_verify_cert_error_string(error)));
    }
  }
  if (authorities.expiry != absl::InfinitePast()) return authorities;
  return Invalid("it holds no usable authority: ", absl::StrJoin(authorities.unusable, "; "));
}

}  // namespace bevserve

#include "server/rpc/pem.h"

#include <openssl/err.h>
#include <openssl/pem.h>

#include <memory>

#include "absl/cleanup/cleanup.h"
#include "kernels/status_macros.h"

namespace bevserve {
namespace {

using Source = std::unique_ptr<BIO, decltype(&BIO_free)>;
using Certificate = std::unique_ptr<X509, decltype(&X509_free)>;

Source Open(std::string_view pem) {
  return {BIO_new_mem_buf(pem.data(), static_cast<int>(pem.size())), BIO_free};
}

// Without this, OpenSSL would ask on the terminal.
int NoPassword(char* /*out*/, int /*size*/, int /*writing*/, void* /*data*/) { return -1; }

Certificate Next(const Source& source) {
  return {PEM_read_bio_X509(source.get(), nullptr, NoPassword, nullptr), X509_free};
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
  const std::unique_ptr<EVP_PKEY, decltype(&EVP_PKEY_free)> key(
      PEM_read_bio_PrivateKey(Open(pem).get(), nullptr, NoPassword, nullptr), EVP_PKEY_free);
  if (!key) return Invalid("it is not an unencrypted private key in PEM form");
  const Certificate certificate = Next(Open(chain));
  if (certificate && X509_check_private_key(certificate.get(), key.get()) == 1)
    return absl::OkStatus();
  return Invalid("it is not the key of the certificate");
}

}  // namespace bevserve

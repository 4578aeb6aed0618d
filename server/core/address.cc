#include "server/core/address.h"

#include "absl/strings/numbers.h"
#include "common/quote.h"
#include "kernels/status_macros.h"

namespace bevserve {

std::string Address::ToString() const { return absl::StrCat(host, ":", port); }

bool Address::IsLoopback() const {
  const bool numeric = host.find_first_not_of("0123456789.") == std::string::npos;
  return host == "localhost" || host == "[::1]" || (numeric && host.starts_with("127."));
}

absl::StatusOr<Address> ParseAddress(std::string_view text) {
  const size_t colon = text.rfind(':');
  Address address{.host = std::string(text.substr(0, colon))};
  if (colon == std::string_view::npos || address.host.empty() ||
      !absl::SimpleAtoi(text.substr(colon + 1), &address.port) || address.port < 0 ||
      address.port > 65535) {
    return Invalid(Quote(text), " is not HOST:PORT, such as 127.0.0.1:50051 or [::]:50051");
  }
  return address;
}

absl::Status CannotListen(const Address& address) {
  return absl::UnavailableError(absl::StrCat("cannot listen on ", Printable(address.ToString()),
                                             "; is the port in use, or the host not this one?"));
}

std::optional<std::string> Exposure(const Address& address, const AccessOptions& access) {
  if (address.IsLoopback()) return std::nullopt;
  const std::string start = absl::StrCat("listening on ", address.ToString(), " without ");
  if (access.certificate.empty()) {
    return start + (access.tokens.empty()
                        ? "TLS or tokens: anyone who reaches it can call it and read its traffic"
                        : "TLS: tokens and frames cross the network in the clear");
  }
  if (!access.tokens.empty() || !access.client_authority.empty()) return std::nullopt;
  return start + "tokens or client certificates: anyone who reaches it can call it";
}

}  // namespace bevserve

#pragma once

#include <string>
#include <string_view>

#include "absl/status/statusor.h"

namespace bevserve {

// Where to listen. An IPv6 host keeps its brackets.
struct Address {
  std::string host;
  int port = 0;

  std::string ToString() const;
  bool IsLoopback() const;
};

absl::StatusOr<Address> ParseAddress(std::string_view text);

absl::Status CannotListen(const Address& address);

}  // namespace bevserve

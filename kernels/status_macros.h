#pragma once

#include <utility>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"

#define BEV_RETURN_IF_ERROR(expression)                             \
  do {                                                              \
    if (absl::Status bev_status = (expression); !bev_status.ok()) { \
      return bev_status;                                            \
    }                                                               \
  } while (false)

#define BEV_JOIN_TOKENS(a, b) a##b
#define BEV_JOIN(a, b) BEV_JOIN_TOKENS(a, b)

// `target` may be a declaration, so this expands to several statements.
#define BEV_ASSIGN_OR_RETURN(target, expression)                                              \
  auto BEV_JOIN(bev_result_, __LINE__) = (expression);                                        \
  if (!BEV_JOIN(bev_result_, __LINE__).ok()) return BEV_JOIN(bev_result_, __LINE__).status(); \
  target = *std::move(BEV_JOIN(bev_result_, __LINE__)) /* NOLINT(bugprone-macro-parentheses) */

namespace bevserve {

template <typename... Pieces>
absl::Status Invalid(const Pieces&... pieces) {
  return absl::InvalidArgumentError(absl::StrCat(pieces...));
}

// Puts `prefix` before an error's message, to say where it arose. OK stays OK.
inline absl::Status Within(absl::string_view prefix, const absl::Status& status) {
  return status.ok() ? status : absl::Status(status.code(), absl::StrCat(prefix, status.message()));
}

template <typename T>
absl::StatusOr<T> Within(absl::string_view prefix, absl::StatusOr<T> result) {
  if (result.ok()) return result;
  return Within(prefix, result.status());
}

}  // namespace bevserve

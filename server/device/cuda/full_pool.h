#pragma once

#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"

namespace bevserve {

// For something that was allocated from a GPU's pool. If the pool was full, the error says which
// flag to raise.
template <typename T>
absl::StatusOr<T> ExplainFullPool(absl::StatusOr<T> made) {
  if (!absl::IsResourceExhausted(made.status())) return made;
  return absl::ResourceExhaustedError(
      absl::StrCat(made.status().message(), "; the pool's cap is --device-pool-mib"));
}

}  // namespace bevserve

#pragma once

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <stdexcept>
#include <string>
#include <utility>

#include "absl/status/statusor.h"

namespace bevserve {

// For steps that a test needs but is not about. GoogleTest reports the exception as a failure.
inline void Must(const absl::Status& status) {
  if (!status.ok()) throw std::runtime_error(status.ToString());
}

template <typename T>
T Must(absl::StatusOr<T> result) {
  Must(result.status());
  return *std::move(result);
}

inline absl::Status StatusIn(const absl::Status& status) { return status; }
template <typename T>
absl::Status StatusIn(const absl::StatusOr<T>& result) {
  return result.status();
}

// Matches a Status or StatusOr with this code, whose message has `text` in it.
MATCHER_P2(FailsWith, code, text, "") {
  const absl::Status status = StatusIn(arg);
  *result_listener << status;
  return status.code() == code && status.message().find(text) != std::string::npos;
}

inline auto IsRefused(const std::string& text) {
  return FailsWith(absl::StatusCode::kInvalidArgument, text);
}

}  // namespace bevserve

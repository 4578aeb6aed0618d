#include "server/core/failure.h"

#include <array>
#include <new>

#include "absl/strings/cord.h"
#include "absl/strings/str_cat.h"

namespace bevserve {
namespace {

struct FailureType {
  std::string_view payload_url;
  absl::StatusCode code;
};

const FailureType& TypeOf(Failure failure) {
  static constexpr std::array<FailureType, 4> kTypes{{
      {"bevserve/busy", absl::StatusCode::kResourceExhausted},
      {"bevserve/device-lost", absl::StatusCode::kUnavailable},
      {"bevserve/load-again", absl::StatusCode::kInternal},
      {"bevserve/no-gpu", absl::StatusCode::kNotFound},
  }};
  return kTypes[static_cast<size_t>(failure)];
}

std::string KeyFrameUrl(size_t place) { return absl::StrCat("bevserve/key-frame/", place); }

}  // namespace

absl::Status Fail(Failure failure, std::string_view message) {
  absl::Status status(TypeOf(failure).code, message);
  status.SetPayload(TypeOf(failure).payload_url, absl::Cord());
  return status;
}

bool Is(Failure failure, const absl::Status& status) {
  return status.GetPayload(TypeOf(failure).payload_url).has_value();
}

absl::Status Busy(std::string_view reason) {
  return Fail(Failure::kBusy, absl::StrCat("the server is busy: ", reason, "; try again later"));
}

void AskForKeyFrame(std::string_view camera, absl::Status& error) {
  error.SetPayload(KeyFrameUrl(KeyFramesAskedFor(error).size()), absl::Cord(camera));
}

std::vector<std::string> KeyFramesAskedFor(const absl::Status& status) {
  std::vector<std::string> cameras;
  while (const std::optional<absl::Cord> name = status.GetPayload(KeyFrameUrl(cameras.size())))
    cameras.emplace_back(*name);
  return cameras;
}

absl::Status CatchOutOfMemory(absl::FunctionRef<absl::Status()> work) {
  try {
    return work();
  } catch (const std::bad_alloc&) {
    return absl::ResourceExhaustedError("the server ran out of host memory");
  }
}

}  // namespace bevserve

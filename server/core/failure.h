// The failures that the server itself acts on. A status code is only for the client: a frame that
// is too large and a full queue are both RESOURCE_EXHAUSTED, but only one of them is worth waiting
// out.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"

namespace bevserve {

enum class Failure : uint8_t {
  kBusy,        // there is no room now, and the same request may succeed later
  kDeviceLost,  // the GPU has failed or hung, and only a new process can use it
  kLoadAgain,   // what the device made of the inputs cannot be trusted, so the host must load them
  kNoGpu,       // none is visible, or there is no driver recent enough
};

// Each has the status code that a client should see. Within() keeps the code but not the type.
absl::Status Fail(Failure failure, std::string_view message);
bool Is(Failure failure, const absl::Status& status);

absl::Status Busy(std::string_view reason);

// Lists a camera in an error, as one whose video cannot go on until its next key frame.
void AskForKeyFrame(std::string_view camera, absl::Status& error);
std::vector<std::string> KeyFramesAskedFor(const absl::Status& status);

// Runs `work`, and turns std::bad_alloc into RESOURCE_EXHAUSTED.
absl::Status CatchOutOfMemory(absl::FunctionRef<absl::Status()> work);

}  // namespace bevserve

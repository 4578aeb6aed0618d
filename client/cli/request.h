// What the commands share: from flags to a client and a request, and the API's words for people.
#pragma once

#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "client/cli/commands.h"
#include "client/cpp/client.h"
#include "client/cpp/shared_memory.h"

namespace bevserve::cli {

client::Client Connect(const ServerFlags& flags);

// ListModels(), with the target named in an error.
absl::StatusOr<v1::ListModelsResponse> Describe(const client::Client& client,
                                                const ServerFlags& flags);

struct Request {
  v1::Model model;  // empty if the server has none of that name
  v1::Frame frame;
  std::vector<v1::OutputRequest> outputs;
  bool is_sequence = false;  // the outputs depend on earlier frames
  std::string shared_memory_socket;
  std::optional<client::SharedMemory> memory;
};

// The same request, with its payloads in a region of their own if the flags ask for that.
absl::StatusOr<Request> Shared(Request request, const FrameFlags& flags);

// Loads what the model takes from the sample. For a sequence, the frame is the first of a
// Drive, and asks for a reset. `videos` is as in SampleOptions.
absl::StatusOr<Request> PrepareRequest(const client::Client& client, const FrameFlags& flags,
                                       bool videos = false);

// "queue" for STAGE_QUEUE.
std::string StageName(v1::Stage stage);

}  // namespace bevserve::cli

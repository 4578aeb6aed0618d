// What a protocol gives the reactors in calls.h: a way from a message's bytes to jobs, and from
// their results back to bytes.
#pragma once

#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "server/admission/job.h"
#include "server/frontend/shared_memory/claims.h"

namespace grpc {
class ByteBuffer;
}

namespace bevserve {

class CallState;

struct IncomingFrame {
  Clock::time_point received;
  std::string model;    // empty if it names none that is served
  std::string_view id;  // which its exchange owns
  absl::StatusOr<Job> job = absl::InternalError("it has not been read");  // lacks only its `done`
  // Held until the reply is about to be sent, since the client may then use that memory again.
  SharedClaims::Claim claim;
};

// One message's frames, and its reply in the making.
class Exchange {
 public:
  virtual ~Exchange() = default;

  // Once for each frame. Different frames' may be set at once, from any threads.
  virtual void SetResult(size_t frame, const absl::StatusOr<FrameResult>& result,
                         double server_seconds) = 0;
  // Once every frame has its result. An error ends the call.
  virtual absl::Status WriteReply(grpc::ByteBuffer& bytes) = 0;

  std::vector<IncomingFrame> frames;  // on a stream, exactly one
};

// Reads one call's messages. One thread at a time uses it.
class Protocol {
 public:
  virtual ~Protocol() = default;

  // Empties `bytes`. An error ends the call. On a stream, null is a message that gets no reply.
  virtual absl::StatusOr<std::unique_ptr<Exchange>> Read(grpc::ByteBuffer& bytes,
                                                         CallState& call) = 0;

  // Whether a stream's newer frame replaces one that still waits.
  virtual bool is_live() const { return false; }

  // Whether a stream's client would lose nothing by going on with a new stream.
  virtual bool may_be_moved() const { return false; }
  // Lets go of any model that is no longer offered, and of its history, so that an idle stream does
  // not keep them in memory.
  virtual void ReleaseRetiredModels(const CallState& /*call*/) {}
};

}  // namespace bevserve

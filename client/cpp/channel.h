// Single attempts at each call: the only part of the client that knows gRPC.
#pragma once

#include <chrono>
#include <map>
#include <memory>
#include <string>

#include "client/cpp/client.h"

namespace bevserve::client {

// How a call ended.
struct Ending {
  absl::Status status;
  bool worth_retrying = false;
};

// One InferStream call. One thread may write while another reads, and any may cancel.
class StreamCall {
 public:
  virtual ~StreamCall() = default;
  // Write() and Read() wait, and return false once the call has ended.
  virtual bool Write(const v1::InferStreamRequest& request) = 0;
  virtual void WritesDone() = 0;
  virtual bool Read(v1::InferStreamResponse& response) = 0;
  virtual void Cancel() = 0;
  // Once, after the call has ended or been cancelled, and with nothing else in progress.
  virtual Ending Finish() = 0;
};

// Thread-safe.
class Channel {
 public:
  using Deadline = std::chrono::system_clock::time_point;
  using Headers = std::map<std::string, std::string>;

  static std::shared_ptr<const Channel> Create(const std::string& target,
                                               const ClientOptions& options);
  virtual ~Channel() = default;

  virtual Ending Infer(const v1::InferRequest& request, v1::InferResponse& response,
                       Deadline deadline) const = 0;
  virtual Ending ListModels(v1::ListModelsResponse& response, Deadline deadline) const = 0;
  virtual absl::StatusOr<std::unique_ptr<StreamCall>> OpenStream(const Headers& trace) const = 0;
  // The calling thread's trace context.
  virtual Headers TraceHeaders() const = 0;
};

}  // namespace bevserve::client

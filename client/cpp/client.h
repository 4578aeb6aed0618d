#pragma once

#include <chrono>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "bevserve/v1/service.pb.h"

namespace bevserve::client {

struct ClientOptions {
  // For each unary call. A stream has no deadline.
  std::chrono::duration<double> timeout = std::chrono::seconds(60);
};

// An open InferStream call. One thread may write while another reads. Destroying it cancels the
// call.
class Stream {
 public:
  virtual ~Stream() = default;

  // Waits while the server applies back pressure. False once the call has ended; Read() says why.
  virtual bool Write(v1::Frame frame) = 0;

  // Says that no more frames will come.
  virtual void Close() = 0;

  // Waits for the next frame's answer. Empty once all are read after Close(); an error if the call
  // failed. A frame's own failure is in its result: see StatusOf().
  virtual absl::StatusOr<std::optional<v1::InferStreamResponse>> Read() = 0;
};

// One connection to a server, made on first use. Thread-safe; copies share the connection. Replies
// may be of any size, and payloads are not copied on the way in or out.
class Client {
 public:
  // `target` is HOST:PORT, or any other gRPC target name.
  explicit Client(const std::string& target, ClientOptions options = {});

  // Fails only if the call does. Each frame has its own status: see StatusOf().
  absl::StatusOr<v1::InferResponse> Infer(const v1::InferRequest& request) const;

  // One frame, whose failure is returned as the call's would be.
  absl::StatusOr<v1::FrameResult> InferFrame(std::string_view model, v1::Frame frame,
                                             const v1::OutputRequest& output = {}) const;
  absl::StatusOr<v1::FrameResult> InferFrame(std::string_view model, v1::Frame frame,
                                             std::span<const v1::OutputRequest> outputs) const;

  std::unique_ptr<Stream> OpenStream(const v1::StreamSettings& settings) const;

  absl::StatusOr<v1::ListModelsResponse> ListModels() const;

 private:
  struct Connection;

  std::shared_ptr<Connection> connection_;
  ClientOptions options_;
};

absl::Status StatusOf(const v1::FrameResult& result);

}  // namespace bevserve::client

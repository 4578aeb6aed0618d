#pragma once

#include <chrono>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "bevserve/v1/service.pb.h"

namespace bevserve::client {

class Channel;

// Paths of PEM files, which are read again as they change.
struct TlsOptions {
  std::string authority;    // what signed the server's certificate; empty for the system's roots
  std::string certificate;  // with `key`, for a server that demands one
  std::string key;
  std::string server_name;  // the name in the server's certificate, if it is not the target's
};

struct ClientOptions {
  // For each unary call, with all its retries. A stream has no deadline.
  std::chrono::duration<double> timeout = std::chrono::seconds(60);
  // How many more times to try while no server can be reached, or one is busy or stopping. The
  // pauses double from about 25 ms to 2 s.
  int retries = 8;
  std::optional<TlsOptions> tls;
  std::string token;
  std::string token_file;  // in place of `token`: the first in it, read for each call
  // Adds headers, such as `traceparent`, to each call. It runs on the thread that makes the call or
  // opens the stream, so it can inject that thread's trace context.
  std::function<void(std::map<std::string, std::string>&)> trace_context;
  // Lets a token go to another host without TLS, as inside a service mesh that encrypts by itself.
  bool cleartext_token = false;
};

// An open InferStream call. One thread may write while another reads. Destroying it cancels the
// call.
//
// If its server goes away, Read() opens another call and sends it the calibration and the frames
// that have no answer. Each frame is still answered once, in order. Under a model with history, a
// lossless stream first sends the earlier frames that those depend on, and so keeps them meanwhile.
// If the new server refuses one of those, the stream ends with that error.
//
// A camera's image may be a packet from MakeVideoPacket(). The stream keeps each camera's packets
// since its last key frame, within KeptVideo's bounds, and sends those to a new call too. A live
// stream sends a dropped frame's packets with the next whole frame, or on a slow link skips to a
// key frame. `status.needs_key_frame` names the cameras that are waiting for one.
class Stream {
 public:
  virtual ~Stream() = default;

  // Waits while the server applies back pressure. A live stream instead drops a frame that is still
  // waiting for the link, and that one is answered ABORTED. False once the call has ended; Read()
  // says why.
  virtual bool Write(v1::Frame frame) = 0;

  // Says that no more frames will come.
  virtual void Close() = 0;

  // Waits for the next frame's answer. Empty once all are read after Close(); an error if the call
  // failed. A frame's own failure is in its result: see StatusOf().
  virtual absl::StatusOr<std::optional<v1::InferStreamResponse>> Read() = 0;
};

// A connection to each address of a name, made on first use, which calls take in turn. Thread-safe;
// copies share the connections. Replies may be of any size, and payloads are not copied on the way
// in or out. If the files that the options name cannot be used, every call says so.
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
  std::shared_ptr<const Channel> channel_;
  ClientOptions options_;
};

absl::Status StatusOf(const v1::FrameResult& result);

// As Client::InferFrame(), on a stream that has no other frame unanswered.
absl::StatusOr<v1::FrameResult> Exchange(Stream& stream, v1::Frame frame);

}  // namespace bevserve::client

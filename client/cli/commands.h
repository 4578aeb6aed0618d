// bevctl's commands. Each prints its report to standard output, and leaves errors to its caller.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "common/codec/file_options.h"

namespace bevserve::cli {

struct ServerFlags {
  std::string target = "127.0.0.1:50051";
  double timeout_seconds = 60;
  int retries = 4;
  bool tls = false;  // implied by any of the next four
  std::string tls_ca;
  std::string tls_cert;
  std::string tls_key;
  std::string tls_server_name;
  std::string token_file;
  bool cleartext_token = false;
};

struct FrameFlags {
  ServerFlags server;
  std::string sample;
  std::string model;
  std::string dtype;  // empty: tensors as stored, and the grid in fp32
  bool channels_last = false;
  bool sparse = false;
  bool int8 = false;
  std::vector<double> region;  // empty, or x from and to, and y from and to
  int64_t shared_memory_mib = 0;
  FileOptions file;
  std::vector<std::string> outputs{"grid"};
};

struct InferFlags {
  FrameFlags frame;
  std::string out;
  std::string out_dir;
  std::string png;
  double min_score = 0;  // of the boxes that are drawn
};

struct BenchFlags {
  FrameFlags frame;
  int clients = 1;
  double rate = 0;    // frames a second over all clients; 0 is a closed loop
  int rigs = 0;       // unless 0, in place of `clients` and `rate`
  double hz = 10;     // each rig's frames a second, and those of a stream's timestamps
  uint64_t seed = 0;  // of the rigs' phases
  double seconds = 10;
  double warmup_seconds = 1;
  std::string calibration = "moving";
  bool stream = false;
  bool json = false;
};

struct CheckFlags {
  ServerFlags server;
  std::string rig;    // rig.json, or a sample
  std::string model;  // empty: no server is asked
  std::string png;
  bool json = false;
};

absl::Status Check(const CheckFlags& flags);
absl::Status Infer(const InferFlags& flags);
absl::Status ListModels(const ServerFlags& flags, bool json);
absl::Status Bench(BenchFlags flags);

}  // namespace bevserve::cli

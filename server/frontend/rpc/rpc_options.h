#pragma once

#include <cstdint>
#include <string>

#include "server/core/access_options.h"

namespace bevserve {

// docs/server.md explains each, under its flag.
struct RpcOptions {
  int64_t max_message_bytes = int64_t{256} << 20;
  int64_t receive_bytes = 0;  // 0: the queue's bytes, and four of the largest messages
  std::string unix_socket;
  std::string shared_memory_socket;
  int64_t shared_memory_bytes = int64_t{1024} << 20;
  int64_t shared_gpu_memory_bytes = 0;
  int max_streams = 256;
  int max_sequences = 1024;
  double sequence_idle_seconds = 30;
  double stall_seconds = 30;
  double grace_seconds = 20;
  double connection_age_seconds = 0;  // 0: no limit
  AccessOptions access;
};

}  // namespace bevserve

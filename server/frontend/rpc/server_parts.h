#pragma once

#include "server/exec/pipeline.h"
#include "server/frontend/rpc/access.h"
#include "server/frontend/rpc/open_calls.h"
#include "server/frontend/rpc/receive_budget.h"
#include "server/frontend/rpc/rpc_options.h"
#include "server/model/registry.h"
#include "server/telemetry/metrics.h"
#include "server/telemetry/tracer.h"

namespace bevserve {

class SharedRegions;

// What calls are served with. All of it outlives every call. A job can outlive its call, and may
// then use only `models`, `pipeline`, `metrics` and `tracer`, through a copy of this struct.
struct ServerParts {
  const RpcOptions& options;
  const Access& access;
  const ModelRegistry& models;
  Pipeline& pipeline;
  Metrics& metrics;
  Tracer* tracer;  // null unless tracing is on
  OpenCalls& calls;
  ReceiveBudget& receiving;
  SharedRegions* regions = nullptr;  // null if it offers none
};

}  // namespace bevserve

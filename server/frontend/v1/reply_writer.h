#pragma once

#include <cstdint>
#include <vector>

#include "absl/status/statusor.h"
#include "bevserve/v1/service.pb.h"
#include "server/exec/pipeline.h"
#include "server/frontend/rpc/rpc_options.h"
#include "server/model/model.h"

namespace bevserve {

// Fills all but the frame's id, its timestamp and server_seconds. The grid is not copied.
void WriteResult(const Model& model, const absl::StatusOr<FrameResult>& result,
                 v1::FrameResult& out);

v1::Model DescribeModel(const Model& model);
v1::ListModelsResponse DescribeServer(const std::vector<ModelHandle>& models,
                                      const Pipeline& pipeline, const RpcOptions& options);

}  // namespace bevserve

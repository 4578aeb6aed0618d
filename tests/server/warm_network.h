#pragma once

#include <algorithm>
#include <memory>
#include <vector>

#include "kernels/status_macros.h"
#include "server/runtime/network.h"

namespace bevserve {

// A network that has had no batch check. `inputs` describe one row each.
inline absl::StatusOr<std::unique_ptr<Network>> WarmNetwork(std::unique_ptr<Workspace> workspace,
                                                            std::unique_ptr<Session> session,
                                                            std::vector<TensorSpec> inputs,
                                                            std::vector<int> batch_sizes) {
  BEV_ASSIGN_OR_RETURN(BatchRunner runner,
                       BatchRunner::Create(std::move(workspace), std::move(session),
                                           std::move(inputs), std::ranges::max(batch_sizes)));
  return Network::Create(std::move(runner), std::move(batch_sizes));
}

}  // namespace bevserve

#pragma once

#include "server/model/model.h"
#include "server/model/open_network.h"

namespace bevserve {

absl::StatusOr<std::shared_ptr<EncoderNetwork>> LoadEncoder(const Model& model,
                                                            LoadingContext context);

}  // namespace bevserve

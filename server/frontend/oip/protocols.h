// The messages of the Open Inference Protocol's two inference methods.
#pragma once

#include <memory>

#include "server/frontend/oip/sequence_table.h"
#include "server/frontend/rpc/protocol.h"

namespace bevserve::oip {

// Each argument must outlive what is made with it.
std::unique_ptr<Protocol> NewModelInferProtocol(SequenceTable& sequences);
std::unique_ptr<Protocol> NewModelStreamInferProtocol(Budget& sequence_places);

}  // namespace bevserve::oip

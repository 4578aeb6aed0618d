// What the protocol's queries say of a model.
#pragma once

#include "inference/inference.pb.h"
#include "server/model/model.h"
#include "server/telemetry/metrics.h"

namespace bevserve::oip {

inference::ModelMetadataResponse MetadataOf(const Model& model);
inference::ModelConfigResponse ConfigOf(const Model& model, double sequence_idle_seconds);
inference::ModelStatistics StatisticsOf(const Model& model, const FrameTotals& totals);

}  // namespace bevserve::oip

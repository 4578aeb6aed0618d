#include "server/frontend/oip/reply_writer.h"

#include <nlohmann/json.hpp>

#include "server/frontend/oip/names.h"
#include "server/frontend/oip/raw_contents.h"

namespace bevserve::oip {
namespace {

using Json = nlohmann::json;
using Response = inference::ModelInferResponse;

std::string WarningsText(const std::vector<Warning>& warnings) {
  Json list = Json::array();
  for (const Warning& warning : warnings) {
    list.push_back({{"code", kWarningNames[static_cast<size_t>(warning.kind)]},
                    {"message", warning.message},
                    {"camera", warning.camera}});
  }
  return list.dump(-1, ' ', false, Json::error_handler_t::replace);
}

std::string TimestampsText(const HistoryReport& report) {
  Json list = Json::array();
  for (const std::optional<HistoryReport::Frame>& place : report.places)
    list.push_back(place ? Json(place->timestamp_ns) : Json());
  return list.dump();
}

}  // namespace

absl::Cord WriteResponse(Response response, const Model& model, const FrameResult& result,
                         double server_seconds) {
  auto& parameters = *response.mutable_parameters();
  parameters["model_hash"].set_string_param(model.hash);
  // The protocol's older clients know no double, so numbers go as integers or as JSON.
  parameters["server_ns"].set_int64_param(static_cast<int64_t>(1e9 * server_seconds));
  if (!result.warnings.empty())
    parameters["warnings"].set_string_param(WarningsText(result.warnings));
  if (result.history) {
    parameters["earlier_frames"].set_string_param(TimestampsText(*result.history));
    parameters["velocity_scale"].set_string_param(Json(result.history->velocity_scale).dump());
  }
  if (result.grid_to_world) {
    Json rows = result.grid_to_world->m;
    rows.push_back({0, 0, 0, 1});
    parameters["grid_to_world"].set_string_param(rows.dump());
  }
  for (const OutputTensor& tensor : result.outputs) {
    const TensorSpec& spec = tensor.output.spec;
    inference::TensorMetadata& output = *response.add_outputs();
    output.set_name(spec.name);
    output.set_datatype(DatatypeOf(spec.element));
    output.mutable_shape()->Add(spec.shape.begin(), spec.shape.end());
  }
  absl::Cord bytes = response.SerializeAsCord();
  for (const OutputTensor& tensor : result.outputs)
    AppendField(Response::kRawOutputContentsFieldNumber, tensor.data, bytes);
  return bytes;
}

}  // namespace bevserve::oip

#include "server/frontend/oip/descriptions.h"

#include <google/protobuf/json/json.h>

#include <algorithm>

#include "server/frontend/oip/names.h"
#include "server/frontend/v1/reply_writer.h"
#include "server/model/interface.h"

namespace bevserve::oip {
namespace {

using Tensors = google::protobuf::RepeatedPtrField<inference::TensorMetadata>;

constexpr std::string_view kPlatform = "bevserve";
constexpr int64_t kAny = -1;

void Add(std::string_view name, std::string_view datatype, const std::vector<int64_t>& shape,
         Tensors& out) {
  inference::TensorMetadata& tensor = *out.Add();
  tensor.set_name(name);
  tensor.set_datatype(datatype);
  tensor.mutable_shape()->Add(shape.begin(), shape.end());
}

void AddInputs(const Model& model, Tensors& out) {
  Add(kRigName, "BYTES", {1}, out);
  for (const InputOffer& input : InputsOf(model)) {
    if (input.part == InputOffer::For::kResize) {
      Add(kImagesName, "BYTES", {kAny}, out);
    } else {
      Add(input.spec.name, DatatypeOf(input.spec.element), input.spec.shape, out);
    }
  }
  Add(kReferencePoseName, "FP64", {4, 4}, out);
  Add(kCameraPosesName, "FP64", {kAny, 4, 4}, out);
  Add(kTimestampName, "INT64", {1}, out);
}

// The encoder's outputs are left out: tools ask for all that are listed, and those need images.
void AddOutputs(const Model& model, Tensors& out) {
  const Grid& grid = model.view.grid;
  for (const OutputOffer* offer : OutputsOf(model)) {
    const TensorSpec& spec = offer->spec;
    if (offer->origin == Origin::kHead) {
      Add(spec.name, DatatypeOf(spec.element),
          offer->rows_vary ? spec.WithRows(kAny).shape : spec.shape, out);
    } else if (offer->origin != Origin::kEncoder) {
      const bool is_known = offer->origin == Origin::kPool && model.channels() > 0;
      Add(spec.name, "FP32",
          {is_known ? int64_t{grid.levels()} * model.channels() : kAny, grid.rows(),
           grid.columns()},
          out);
    }
  }
}

// `out` is a ModelInput or a ModelOutput.
void Configure(const inference::TensorMetadata& tensor, auto& out) {
  inference::DataType type = inference::TYPE_STRING;  // which is what BYTES is called here
  inference::DataType_Parse("TYPE_" + tensor.datatype(), &type);
  out.set_name(tensor.name());
  out.set_data_type(type);
  *out.mutable_dims() = tensor.shape();
}

void SetDuration(int64_t count, double seconds, inference::StatisticDuration& out) {
  out.set_count(count);
  out.set_ns(static_cast<uint64_t>(1e9 * seconds));
}

}  // namespace

inference::ModelMetadataResponse MetadataOf(const Model& model) {
  inference::ModelMetadataResponse out;
  out.set_name(model.name);
  out.add_versions(kVersion);
  out.set_platform(kPlatform);
  AddInputs(model, *out.mutable_inputs());
  AddOutputs(model, *out.mutable_outputs());
  return out;
}

inference::ModelConfigResponse ConfigOf(const Model& model, double sequence_idle_seconds) {
  const inference::ModelMetadataResponse metadata = MetadataOf(model);
  inference::ModelConfigResponse out;
  inference::ModelConfig& config = *out.mutable_config();
  config.set_name(model.name);
  config.set_platform(kPlatform);
  config.set_backend(kPlatform);
  for (const inference::TensorMetadata& tensor : metadata.inputs()) {
    inference::ModelInput& input = *config.add_input();
    Configure(tensor, input);
    input.set_optional(tensor.name() != kRigName);
  }
  for (const inference::TensorMetadata& tensor : metadata.outputs())
    Configure(tensor, *config.add_output());
  if (model.has_state())
    config.mutable_sequence_batching()->set_max_sequence_idle_microseconds(
        static_cast<uint64_t>(1e6 * sequence_idle_seconds));
  // This fails only for a message that holds an Any.
  google::protobuf::json::MessageToJsonString(
      DescribeModel(model), (*config.mutable_parameters())["model"].mutable_string_value(),
      {.preserve_proto_field_names = true})
      .IgnoreError();
  return out;
}

inference::ModelStatistics StatisticsOf(const Model& model, const FrameTotals& totals) {
  using enum Stage;
  const auto sum = [&](std::initializer_list<Stage> stages) {
    double seconds = 0;
    for (const Stage stage : stages) seconds += totals.stages[stage].value_or(0);
    return seconds;
  };
  inference::ModelStatistics out;
  out.set_name(model.name);
  out.set_version(kVersion);
  out.set_last_inference(totals.last_unix_milliseconds);
  out.set_inference_count(totals.succeeded);
  out.set_execution_count(totals.succeeded);
  inference::InferStatistics& times = *out.mutable_inference_stats();
  SetDuration(totals.succeeded, totals.succeeded_seconds, *times.mutable_success());
  SetDuration(totals.failed, totals.failed_seconds, *times.mutable_fail());
  SetDuration(totals.succeeded, sum({kQueue}), *times.mutable_queue());
  SetDuration(totals.succeeded, sum({kDecode, kUpload}), *times.mutable_compute_input());
  // The plan is left out, since a GPU builds it while the inputs are loaded.
  SetDuration(totals.succeeded, sum({kEncode, kPool, kHistory, kHead, kBoxes}),
              *times.mutable_compute_infer());
  SetDuration(totals.succeeded, sum({kDownload}), *times.mutable_compute_output());
  return out;
}

}  // namespace bevserve::oip

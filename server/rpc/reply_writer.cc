#include "server/rpc/reply_writer.h"

#include "kernels/limits.h"
#include "server/config/build_info.h"
#include "server/pipeline/staging.h"
#include "server/rpc/frame_reader.h"
#include "server/rpc/input_reader.h"

namespace bevserve {
namespace {

// Each of these API enums is ours shifted by one, for its UNSPECIFIED.
static_assert(v1::Stage_MAX == kStageNames.size() &&
              v1::STAGE_PLAN == static_cast<int>(Stage::kPlan) + 1);
static_assert(v1::WarningCode_MAX == kWarningNames.size() &&
              v1::WARNING_CODE_NOT_A_ROTATION == static_cast<int>(WarningKind::kNotARotation) + 1);

void WriteAxis(const Axis& axis, v1::GridAxis& out) {
  out.set_origin(axis.low);
  out.set_cell_size(axis.step);
  out.set_cells(axis.cells);
}

void WriteGrid(const Grid& grid, int channels, v1::ChannelKind kind, v1::Grid& out) {
  WriteAxis(grid.x, *out.mutable_x());
  WriteAxis(grid.y, *out.mutable_y());
  WriteAxis(grid.z, *out.mutable_z());
  out.set_axes(grid.axes == Axes::kYX ? v1::AXES_YX : v1::AXES_XY);
  out.set_rounding(grid.rounding == Rounding::kFloor ? v1::ROUNDING_FLOOR : v1::ROUNDING_TRUNCATE);
  out.set_channels(channels);
  out.set_channel_kind(kind);
}

void WriteTensor(const Grid& grid, const FrameResult& result, v1::Tensor& out) {
  const bool first = result.format.layout == Layout::kChannelsFirst;
  const int64_t channels = int64_t{grid.levels()} * result.channels;
  out.set_name(kGridOutput);
  out.set_encoding(v1::ENCODING_DENSE);
  out.set_dtype(result.format.dtype == DType::kFloat32 ? v1::DATA_TYPE_FP32 : v1::DATA_TYPE_FP16);
  out.set_layout(first ? v1::LAYOUT_CHANNELS_FIRST : v1::LAYOUT_CHANNELS_LAST);
  if (first) out.add_shape(channels);
  out.add_shape(grid.rows());
  out.add_shape(grid.columns());
  if (!first) out.add_shape(channels);
  out.set_data(result.grid);
}

void WriteModel(const Model& model, v1::Model& out) {
  const ViewTransform& view = model.view;
  out.set_name(model.name);
  out.set_hash(model.hash);
  out.set_input_width(view.input.width);
  out.set_input_height(view.input.height);
  out.set_feature_width(view.feature_size().width);
  out.set_feature_height(view.feature_size().height);
  out.mutable_depths()->Add(view.depths.begin(), view.depths.end());
  if (model.settings.encoder == Encoder::kColour) {
    WriteGrid(view.grid, kColourChannels, v1::CHANNEL_KIND_COLOUR, *out.mutable_grid());
    out.set_encoder("colour");
    out.add_inputs(kImageInput);
  } else {
    WriteGrid(view.grid, 0, v1::CHANNEL_KIND_UNSPECIFIED, *out.mutable_grid());
  }
  for (const std::string_view name : {kDepthInput, kLogitsInput, kFeaturesInput}) {
    out.add_inputs(name);
  }
  out.add_outputs(kGridOutput);
}

}  // namespace

void WriteResult(const Model& model, const absl::StatusOr<FrameResult>& result,
                 v1::FrameResult& out) {
  out.mutable_status()->set_code(result.status().raw_code());
  out.mutable_status()->set_message(result.status().message());
  if (!result.ok()) return;
  WriteTensor(model.view.grid, *result, *out.add_outputs());
  WriteGrid(model.view.grid, result->channels,
            result->is_colour ? v1::CHANNEL_KIND_COLOUR : v1::CHANNEL_KIND_FEATURES,
            *out.mutable_grid());
  for (const CameraPoints& camera : result->cameras) {
    v1::CameraResult& entry = *out.add_cameras();
    entry.set_name(camera.name);
    entry.set_points_in_grid(camera.points);
  }
  for (const Warning& warning : result->warnings) {
    v1::Warning& entry = *out.add_warnings();
    entry.set_code(static_cast<v1::WarningCode>(static_cast<int>(warning.kind) + 1));
    entry.set_message(warning.message);
    entry.set_camera(warning.camera);
  }
  for (size_t i = 0; i < kStageNames.size(); ++i) {
    if (const std::optional<double> seconds = result->times.seconds[i]) {
      v1::StageTiming& entry = *out.add_timings();
      entry.set_stage(static_cast<v1::Stage>(i + 1));
      entry.set_seconds(*seconds);
    }
  }
  out.set_plan_cached(result->plan_cached);
  out.set_model_hash(model.hash);
}

v1::ListModelsResponse DescribeServer(const std::vector<Model>& models, const Pipeline& pipeline,
                                      int64_t max_message_bytes) {
  v1::ListModelsResponse out;
  for (const Model& model : models) WriteModel(model, *out.add_models());

  v1::Capabilities& capabilities = *out.mutable_capabilities();
  capabilities.set_version(Version());
  capabilities.set_backend(pipeline.backend().name());
  capabilities.add_devices(pipeline.backend().device());
  for (const v1::Encoding encoding : {v1::ENCODING_JPEG, v1::ENCODING_PNG, v1::ENCODING_RGB8,
                                      v1::ENCODING_BGR8, v1::ENCODING_GREY8}) {
    capabilities.add_image_encodings(encoding);
  }
  capabilities.add_output_encodings(v1::ENCODING_DENSE);
  capabilities.add_data_types(v1::DATA_TYPE_FP32);
  capabilities.add_data_types(v1::DATA_TYPE_FP16);

  v1::Limits& limits = *capabilities.mutable_limits();
  limits.set_message_bytes(max_message_bytes);
  limits.set_batch_frames(pipeline.options().queue.frames);
  limits.set_cameras(kMaxCameras);
  limits.set_image_side(kMaxImageSide);
  limits.set_channels(kMaxChannels);
  limits.set_frustum_points(kMaxFrustumPoints);
  limits.set_frame_bytes(kMaxFrameBytes);
  limits.set_output_bytes(pipeline.max_reply_bytes());
  return out;
}

}  // namespace bevserve

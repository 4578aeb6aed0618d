#include "server/frontend/v1/reply_writer.h"

#include "kernels/limits.h"
#include "server/core/build_info.h"
#include "server/core/failure.h"
#include "server/model/interface.h"
#include "server/video/stream.h"

namespace bevserve {
namespace {

// Each of these API enums is ours shifted by one, for its UNSPECIFIED.
static_assert(v1::Stage_MAX == kStageNames.size() &&
              v1::STAGE_PLAN == static_cast<int>(Stage::kPlan) + 1);
static_assert(v1::WarningCode_MAX == kWarningNames.size() &&
              v1::WARNING_CODE_NOT_A_ROTATION == static_cast<int>(WarningKind::kNotARotation) + 1);

void WriteAxis(const Axis& axis, v1::Rounding rounding, v1::GridAxis& out) {
  out.set_origin(axis.low);
  out.set_cell_size(axis.step);
  out.set_cells(axis.cells);
  out.set_rounding(rounding);
}

void WriteGrid(const Grid& grid, int channels, v1::ChannelKind kind, v1::Grid& out) {
  out.set_rounding(grid.rounding == Rounding::kFloor ? v1::ROUNDING_FLOOR : v1::ROUNDING_TRUNCATE);
  WriteAxis(grid.x, out.rounding(), *out.mutable_x());
  WriteAxis(grid.y, out.rounding(), *out.mutable_y());
  WriteAxis(grid.z, out.rounding(), *out.mutable_z());
  out.set_axes(grid.axes == Axes::kYX ? v1::AXES_YX : v1::AXES_XY);
  out.set_channels(channels);
  out.set_channel_kind(kind);
}

void WriteSpec(const TensorSpec& spec, v1::Tensor& out) {
  static_assert(static_cast<int>(v1::DATA_TYPE_FP16) == kBevFloat16 &&
                static_cast<int>(v1::DATA_TYPE_BOOL) == kBevBool);
  out.set_name(spec.name);
  out.set_encoding(v1::ENCODING_DENSE);
  out.set_dtype(static_cast<v1::DataType>(spec.element));
  out.mutable_shape()->Add(spec.shape.begin(), spec.shape.end());
}

// What a client needs, beyond its shape, to read an output.
void WriteMeaning(const OutputOffer& offer, v1::Tensor& out) {
  out.mutable_class_names()->Add(offer.classes.begin(), offer.classes.end());
  for (const MapAxis& axis : offer.axes) {
    v1::TensorAxis& entry = *out.add_axes();
    entry.set_name(axis.name);
    entry.set_origin(axis.origin);
    entry.set_cell_size(axis.cell_size);
  }
}

void WriteHistory(const HistoryReport& report, v1::HistoryReport& out) {
  for (const std::optional<HistoryReport::Frame>& place : report.places) {
    v1::EarlierFrame& entry = *out.add_frames();
    entry.set_missing(!place);
    if (!place) continue;
    entry.set_sequence(place->position);
    entry.set_timestamp_ns(place->timestamp_ns);
  }
  out.set_frames_to_rebuild(report.frames_to_rebuild);
  out.set_velocity_scale(report.velocity_scale);
}

// Makes `grid` describe its part in `window`.
void Crop(const GridWindow& window, v1::Grid& grid) {
  const auto crop = [&](v1::GridAxis& axis, int first, int cells) {
    axis.set_origin(axis.origin() + first * axis.cell_size());
    axis.set_cells(cells);
    if (first == 0) return;
    // Only the whole grid's first cell reaches below its origin.
    axis.set_rounding(v1::ROUNDING_FLOOR);
    grid.set_rounding(v1::ROUNDING_FLOOR);
  };
  const bool yx = grid.axes() == v1::AXES_YX;
  crop(yx ? *grid.mutable_y() : *grid.mutable_x(), window.first_row, window.rows);
  crop(yx ? *grid.mutable_x() : *grid.mutable_y(), window.first_column, window.columns);
}

void WritePacked(const Packed& packed, int64_t channels, v1::Tensor& out) {
  const auto& [window, sparse, int8, layout] = packed.packing;
  const std::vector<int64_t> shape = ImageShape(1, channels, window.rows, window.columns, layout);
  out.mutable_shape()->Assign(shape.begin() + 1, shape.end());
  if (sparse) out.set_encoding(v1::ENCODING_SPARSE);
  if (int8) out.set_dtype(v1::DATA_TYPE_INT8);
  out.mutable_scales()->Add(packed.scales.begin(), packed.scales.end());
  out.set_occupied(packed.occupied);
}

void WriteTensor(const OutputTensor& tensor, v1::Tensor& out) {
  WriteSpec(tensor.output.spec, out);
  if (const std::optional<Layout> layout =
          tensor.packed ? tensor.packed->packing.layout : tensor.output.layout) {
    out.set_layout(*layout == Layout::kChannelsFirst ? v1::LAYOUT_CHANNELS_FIRST
                                                     : v1::LAYOUT_CHANNELS_LAST);
  }
  if (out.has_shared()) out.mutable_shared()->set_size(tensor.output.spec.bytes());
  out.set_data(tensor.data);
}

void WriteTensorsOf(const Model& model, v1::Model& out) {
  std::vector<InputOffer> inputs = InputsOf(model);
  std::ranges::stable_partition(
      inputs, [](const InputOffer& input) { return input.part != InputOffer::For::kPool; });
  for (const InputOffer& input : inputs) {
    out.add_inputs(input.spec.name);
    if (input.goes_to_network()) WriteSpec(input.spec, *out.add_tensors());
  }
  for (const OutputOffer* offer : OutputsOf(model)) {
    out.add_outputs(offer->spec.name);
    if (offer->is_stateful) out.add_stateful_outputs(offer->spec.name);
    if (offer->origin != Origin::kHead) continue;
    v1::Tensor& tensor = *out.add_tensors();
    WriteSpec(offer->spec, tensor);
    WriteMeaning(*offer, tensor);
  }
}

void WritePreprocessing(const ModelSettings& settings, v1::Preprocessing& out) {
  out.set_fit(settings.fit == Fit::kWidth ? v1::FIT_WIDTH : v1::FIT_COVER);
  out.set_resize_scale(settings.resize_scale.value_or(0));
  out.set_bottom_margin(settings.bottom_margin);
  out.set_colour_order(settings.colour_order == ColourOrder::kBgr ? v1::COLOUR_ORDER_BGR
                                                                  : v1::COLOUR_ORDER_RGB);
  out.mutable_mean()->Add(settings.mean.begin(), settings.mean.end());
  out.mutable_deviation()->Add(settings.deviation.begin(), settings.deviation.end());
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
  const bool colour = model.settings.encoder == Encoder::kColour;
  const v1::ChannelKind kind = colour ? v1::CHANNEL_KIND_COLOUR : v1::CHANNEL_KIND_FEATURES;
  WriteGrid(view.grid, model.channels(),
            model.channels() == 0 ? v1::CHANNEL_KIND_UNSPECIFIED : kind, *out.mutable_grid());
  if (model.settings.encoder != Encoder::kNone) out.set_encoder(colour ? "colour" : "network");
  WriteTensorsOf(model, out);
  WritePreprocessing(model.settings, *out.mutable_preprocessing());
  out.mutable_cameras()->Add(model.settings.cameras.begin(), model.settings.cameras.end());
  out.set_strict_cameras(!model.settings.cameras.empty() &&
                         !model.settings.allows_missing_cameras());
  out.set_code_base(model.settings.code_base);
  out.set_splat(view.grid.splat == Splat::kBilinear ? v1::SPLAT_BILINEAR : v1::SPLAT_NEAREST);
  out.set_depth_along(view.depth_along == DepthAlong::kRay ? v1::DEPTH_ALONG_RAY
                                                           : v1::DEPTH_ALONG_AXIS);
  if (model.settings.depth_threshold) out.set_depth_threshold(*model.settings.depth_threshold);
  if (const std::optional<HistorySettings>& history = model.settings.history) {
    out.mutable_history()->set_frames(history->frames);
    out.mutable_history()->set_spacing_seconds(history->spacing_seconds);
    out.mutable_history()->set_key_frame_step(history->key_frame_step);
  }
}

}  // namespace

void WriteResult(const Model& model, const absl::StatusOr<FrameResult>& result,
                 v1::FrameResult& out) {
  out.mutable_status()->set_code(result.status().raw_code());
  out.mutable_status()->set_message(result.status().message());
  for (std::string& camera : KeyFramesAskedFor(result.status()))
    out.mutable_status()->add_needs_key_frame(std::move(camera));
  if (!result.ok()) return out.clear_outputs();
  const Grid& grid = model.view.grid;
  WriteGrid(grid, result->channels,
            result->is_colour ? v1::CHANNEL_KIND_COLOUR : v1::CHANNEL_KIND_FEATURES,
            *out.mutable_grid());
  for (int i = 0; const OutputTensor& tensor : result->outputs) {
    // One in shared memory has its place already.
    v1::Tensor& message = i < out.outputs_size() ? *out.mutable_outputs(i) : *out.add_outputs();
    ++i;
    WriteTensor(tensor, message);
    if (tensor.output.offer != nullptr) WriteMeaning(*tensor.output.offer, message);
    if (!tensor.packed) continue;
    WritePacked(*tensor.packed, int64_t{grid.levels()} * result->channels, message);
    Crop(tensor.packed->packing.window, *out.mutable_grid());
  }
  for (const CameraResult& camera : result->cameras) {
    v1::CameraResult& entry = *out.add_cameras();
    entry.set_name(camera.name);
    entry.set_points_in_grid(camera.points);
    for (const auto& row : camera.image_to_input.m)
      entry.mutable_image_to_input()->Add(row.begin(), row.end());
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
  out.set_encoder_batch_frames(result->encoder_batch_frames);
  if (const std::optional<HistoryReport>& report = result->history)
    WriteHistory(*report, *out.mutable_history());
  if (const std::optional<Affine3>& to_world = result->grid_to_world) {
    for (const auto& row : to_world->m) out.mutable_grid_to_world()->Add(row.begin(), row.end());
    for (const double value : {0, 0, 0, 1}) out.add_grid_to_world(value);
  }
  out.set_tracker_state(result->saved_state);
}

v1::Model DescribeModel(const Model& model) {
  v1::Model out;
  WriteModel(model, out);
  return out;
}

v1::ListModelsResponse DescribeServer(const std::vector<ModelHandle>& models,
                                      const Pipeline& pipeline, const RpcOptions& options) {
  v1::ListModelsResponse out;
  for (const ModelHandle& model : models) WriteModel(*model, *out.add_models());

  v1::Capabilities& capabilities = *out.mutable_capabilities();
  capabilities.set_version(Version());
  capabilities.set_backend(pipeline.backends()[0]->name());
  for (const auto& backend : pipeline.backends()) capabilities.add_devices(backend->device());
  for (const v1::Encoding encoding :
       {v1::ENCODING_JPEG, v1::ENCODING_PNG, v1::ENCODING_RGB8, v1::ENCODING_BGR8,
        v1::ENCODING_GREY8, v1::ENCODING_NV12, v1::ENCODING_YUYV, v1::ENCODING_UYVY}) {
    capabilities.add_image_encodings(encoding);
  }
  if (pipeline.video()->CheckAvailable().ok()) {
    capabilities.add_image_encodings(v1::ENCODING_H264);
    capabilities.add_image_encodings(v1::ENCODING_H265);
  }
  capabilities.add_output_encodings(v1::ENCODING_DENSE);
  capabilities.add_output_encodings(v1::ENCODING_SPARSE);
  capabilities.set_shared_memory_socket(options.shared_memory_socket);
  capabilities.add_data_types(v1::DATA_TYPE_FP32);
  capabilities.add_data_types(v1::DATA_TYPE_FP16);

  v1::Limits& limits = *capabilities.mutable_limits();
  limits.set_message_bytes(options.max_message_bytes);
  limits.set_batch_frames(pipeline.options().queue.frames);
  limits.set_cameras(kMaxCameras);
  limits.set_image_side(kMaxImageSide);
  limits.set_channels(kMaxChannels);
  limits.set_frustum_points(kMaxFrustumPoints);
  limits.set_frame_bytes(kMaxFrameBytes);
  limits.set_output_bytes(pipeline.max_reply_bytes());
  limits.set_video_packets(VideoLimits::kPackets);
  limits.set_video_bytes(VideoLimits::kBytes);
  return out;
}

}  // namespace bevserve

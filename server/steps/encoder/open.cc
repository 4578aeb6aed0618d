#include "server/steps/encoder/open.h"

#include <algorithm>
#include <cmath>
#include <optional>
#include <ranges>
#include <set>

#include "kernels/limits.h"
#include "server/core/frame.h"
#include "server/steps/depth_image.h"
#include "server/steps/history/earlier_inputs.h"

namespace bevserve {
namespace {

// Among several outputs, this name marks one of depth channels followed by features.
constexpr std::string_view kDepthAndFeaturesName = "depth_and_features";

bool IsKeptForNextFrame(const EncoderNetwork& encoder, size_t output) {
  return std::ranges::count(std::views::values(encoder.earlier_outputs), output) > 0;
}

// Sets which of the outputs the depth and the features are in.
absl::Status ChooseOutputsToPool(const std::vector<TensorSpec>& outputs, EncoderNetwork& encoder) {
  std::vector<size_t> named;
  std::vector<size_t> pooled;
  for (size_t i = 0; i < outputs.size(); ++i) {
    if (outputs[i].name == kDepthAndFeaturesName) {
      encoder.depth.output = encoder.features.output = i;
      return absl::OkStatus();
    }
    const bool is_named = outputs[i].name == kDepthName || outputs[i].name == kFeaturesName;
    if (is_named) named.push_back(i);
    if (is_named || !IsKeptForNextFrame(encoder, i)) pooled.push_back(i);
  }
  if (named.size() == 2) pooled = named;
  if (pooled.empty()) pooled = {0};
  if (pooled.size() > 2) {
    return Invalid("for each image it returns ", Names(outputs),
                   "; under `outputs`, name two of them depth and features, or one that has both ",
                   kDepthAndFeaturesName);
  }
  encoder.depth.output = pooled.front();
  encoder.features.output = pooled.back();
  if (outputs[pooled.front()].name == kFeaturesName || outputs[pooled.back()].name == kDepthName)
    std::swap(encoder.depth.output, encoder.features.output);
  return absl::OkStatus();
}

// One way to read the outputs that are pooled.
struct EncoderReading {
  EncoderPart depth;
  EncoderPart features;
  int channels = 0;
};

// Empty unless the outputs' shapes fit these layouts.
std::optional<EncoderReading> ReadAs(const Model& model, const std::vector<TensorSpec>& outputs,
                                     const EncoderNetwork& encoder, Layout depth_layout,
                                     Layout feature_layout) {
  const bool joined = encoder.depth.output == encoder.features.output;
  const ImageSize size = model.view.feature_size();
  const auto depths = static_cast<int>(model.view.depths.size());
  const std::vector<int64_t>& shape = outputs[encoder.features.output].shape;
  const int64_t planes =
      shape.size() == 4 ? shape[feature_layout == Layout::kChannelsFirst ? 1 : 3] : 0;
  const int64_t channels =
      model.settings.channels != 0 ? model.settings.channels : planes - (joined ? depths : 0);
  if (channels < 1 || channels > kMaxChannels || (joined && depth_layout != feature_layout))
    return std::nullopt;

  const auto locate = [&](EncoderPart& part, Layout layout, int64_t all_planes,
                          int64_t first_plane) {
    const TensorSpec& output = outputs[part.output];
    part.dtype = output.dtype().value_or(DType::kFloat32);
    part.strides =
        StridesOf({1, static_cast<int>(all_planes), static_cast<int>(size.pixels())}, layout);
    part.offset = first_plane * part.strides.plane * SizeOf(part.dtype);
    return output.dtype() &&
           output.shape == ImageShape(1, all_planes, size.height, size.width, layout);
  };
  EncoderReading reading{encoder.depth, encoder.features, static_cast<int>(channels)};
  if (locate(reading.depth, depth_layout, joined ? depths + channels : depths, 0) &&
      locate(reading.features, feature_layout, joined ? depths + channels : channels,
             joined ? depths : 0))
    return reading;
  return std::nullopt;
}

absl::Status WrongOutputShapes(const Model& model, const std::vector<TensorSpec>& outputs) {
  const OutputLayouts layouts = model.settings.encoder_network.output_layouts;
  const ImageSize size = model.view.feature_size();
  const auto wanted = [&](const std::string& count, std::optional<Layout> layout) {
    return layout == Layout::kChannelsLast
               ? absl::StrCat("[1, ", size.height, ", ", size.width, ", ", count, "]")
               : absl::StrCat("[1, ", count, ", ", size.height, ", ", size.width, "]");
  };
  const std::string d = absl::StrCat(model.view.depths.size());
  const std::string c = model.settings.channels != 0 ? absl::StrCat(model.settings.channels) : "C";
  return Invalid("for each image it returns ", Names(outputs), ", but the configuration calls for ",
                 wanted(d + " + " + c, layouts.depth), ", or for depth ", wanted(d, layouts.depth),
                 " and features ", wanted(c, layouts.features));
}

// A layout that is not given is nchw if that fits, and else is told from the shapes.
absl::Status FindDepthAndFeatures(const Model& model, const std::vector<TensorSpec>& outputs,
                                  EncoderNetwork& encoder) {
  using enum Layout;
  BEV_RETURN_IF_ERROR(ChooseOutputsToPool(outputs, encoder));
  const OutputLayouts given = model.settings.encoder_network.output_layouts;
  std::optional<EncoderReading> found =
      ReadAs(model, outputs, encoder, given.depth.value_or(kChannelsFirst),
             given.features.value_or(kChannelsFirst));
  if (!found) {
    std::vector<EncoderReading> readings;
    for (const Layout depth : {kChannelsFirst, kChannelsLast}) {
      for (const Layout features : {kChannelsFirst, kChannelsLast}) {
        if (given.depth.value_or(depth) != depth || given.features.value_or(features) != features)
          continue;
        if (const auto reading = ReadAs(model, outputs, encoder, depth, features))
          readings.push_back(*reading);
      }
    }
    if (readings.empty()) return WrongOutputShapes(model, outputs);
    if (readings.size() > 1) {
      return Invalid("output_layout: the shapes of ", Names(outputs),
                     " do not tell it; give one for each, as in {depth: nhwc, features: nchw}");
    }
    found = readings[0];
  }
  encoder.depth = found->depth;
  encoder.features = found->features;
  encoder.channels = found->channels;
  return absl::OkStatus();
}

// Offers clients the outputs that the server has no use for.
absl::Status OfferFurtherOutputs(const Model& model, const std::vector<TensorSpec>& outputs,
                                 EncoderNetwork& encoder) {
  std::set<std::string, std::less<>> taken;
  for (const std::string_view name :
       {kImageName, kInputName, kDepthName, kLogitsName, kFeaturesName, kGridName, kJoinedGridName})
    taken.emplace(name);
  for (const InputOffer& input : encoder.extra_inputs) taken.insert(input.spec.name);
  for (const ExtraInput& input : model.head_inputs()) taken.insert(input.name);
  for (size_t i = 0; i < outputs.size(); ++i) {
    if (i == encoder.depth.output || i == encoder.features.output || IsKeptForNextFrame(encoder, i))
      continue;
    TensorSpec spec = outputs[i];
    spec.name = NameForClients(outputs, i);
    BEV_RETURN_IF_ERROR(CheckOutputName(spec.name, !taken.insert(spec.name).second));
    if (spec.shape.empty() || spec.shape[0] != 1)
      return Invalid("for one image its output ", spec.name, " is ", spec.ToString(),
                     "; its first axis must be the images");
    if (!spec.dtype() && encoder.copies[0]->merges_callers()) {
      return Invalid("its output ", spec.name,
                     " is not floating-point, so the batch check cannot compare it; give `batch` "
                     "one number, the size that it was exported at");
    }
    encoder.further_outputs[i] = spec.name;
    encoder.offers.push_back({Origin::kEncoder, std::move(spec)});
  }
  return absl::OkStatus();
}

// A second softmax would spread each pixel over all depths, and none would leave negative weights.
absl::Status CheckDepthValues(const Model& model, const EncoderPart& part,
                              const SampleOutputs& sample) {
  constexpr double kSumTolerance = 0.02;  // for the rounding of many bins in fp16
  const NetworkSettings& settings = model.settings.encoder_network;
  const int64_t bins = std::ssize(model.view.depths);
  std::vector<float> depths;  // a pixel's after another's
  bool sum_to_one = true;
  for (int64_t pixel = 0; pixel < model.view.feature_size().pixels(); ++pixel) {
    double sum = 0;
    for (int64_t bin = 0; bin < bins; ++bin)
      sum += depths.emplace_back(
          sample[part.output][bin * part.strides.plane + pixel * part.strides.pixel]);
    sum_to_one &= std::abs(sum - 1) < kSumTolerance;
  }
  if (!settings.depth_is_logits) {
    if (std::ranges::none_of(depths, [](float weight) { return weight < 0; }))
      return absl::OkStatus();
    return Invalid(
        "depth: it is `probabilities`, but the encoder returns negative values; give logits");
  }
  const auto [least, most] = std::ranges::minmax(depths);
  if (least == most || !LookLikeProbabilities(depths) || (settings.depth_is_stated && !sum_to_one))
    return absl::OkStatus();
  return Invalid("depth: the encoder's depths ",
                 sum_to_one ? "already sum to 1" : "are all in 0..1",
                 ", and the server would take a softmax of them; give `depth: probabilities`",
                 sum_to_one ? "" : ", or `depth: logits` if they need one yet");
}

// Noise from black to white, as the model normalises them.
SyntheticInput SyntheticImage(const ModelSettings& settings) {
  SyntheticInput image{.low = 0, .high = 0};
  for (size_t plane = 0; plane < 3; ++plane) {
    image.low += -settings.mean[plane] / settings.deviation[plane] / 3;
    image.high += (255 - settings.mean[plane]) / settings.deviation[plane] / 3;
  }
  return image;
}

void AddOffers(const Model& model, EncoderNetwork& encoder) {
  const NetworkSettings& settings = model.settings.encoder_network;
  const std::vector<TensorSpec>& inputs = encoder.copies[0]->inputs();
  for (size_t i = 0; i < settings.inputs.size(); ++i) {
    if (settings.inputs[i].source != InputSource::kRequest) continue;
    encoder.extra_inputs.emplace_back(InputOffer::For::kEncoder, inputs[i + 1].WithRows(-1))
        .spec.name = settings.inputs[i].name;
  }
  if (settings.takes(InputSource::kPoints)) encoder.extra_inputs.push_back(PointsOffer());

  const auto offer = [&](std::string_view name, DType dtype, int64_t planes, ImageSize size,
                         Layout layout) {
    encoder.offers.push_back({Origin::kEncoder,
                              {std::string(name), ElementOf(dtype),
                               ImageShape(1, planes, size.height, size.width, layout)},
                              layout});
  };
  const ImageSize size = model.view.feature_size();
  offer(kInputName, encoder.normalisation.dtype, 3, model.view.input, settings.layout);
  offer(kDepthName, encoder.depth_is_logits ? DType::kFloat32 : encoder.depth.dtype,
        std::ssize(model.view.depths), size, Layout::kChannelsFirst);
  offer(kFeaturesName, encoder.features.dtype, encoder.channels, size, Layout::kChannelsLast);
}

}  // namespace

absl::StatusOr<std::shared_ptr<EncoderNetwork>> LoadEncoder(const Model& model,
                                                            LoadingContext context) {
  const NetworkSettings& settings = model.settings.encoder_network;
  const ImageSize size = model.view.input;
  std::vector<WantedInput> wanted{{"", settings.dtype,
                                   ImageShape(1, 3, size.height, size.width, settings.layout),
                                   SyntheticImage(model.settings)}};
  for (const ExtraInput& extra : settings.inputs) {
    wanted.push_back(WantedFor(extra));
    if (extra.source == InputSource::kPoints) wanted.back().shape = {1, 1, size.height, size.width};
  }
  // Under load the encoder always has blocks waiting. At its priority, each of a head's many small
  // kernels would queue behind them.
  context.priority = Priority::kLow;
  context.may_have_frame_axis = true;
  auto encoder = std::make_shared<EncoderNetwork>();
  BEV_ASSIGN_OR_RETURN(OpenedNetwork opened,
                       OpenNetwork(settings, wanted, settings.batch_sizes, context));
  encoder->copies = std::move(opened.copies);
  encoder->normalisation = {model.settings.colour_order == ColourOrder::kBgr, model.settings.mean,
                            model.settings.deviation,
                            encoder->copies[0]->inputs()[0].dtype().value_or(DType::kFloat32),
                            settings.layout};
  encoder->depth_is_logits = settings.depth_is_logits;
  BEV_ASSIGN_OR_RETURN(const auto outputs, NamedOutputs(*encoder->copies[0], settings));
  BEV_ASSIGN_OR_RETURN(encoder->earlier_outputs,
                       FindEarlierOutputs(settings, *encoder->copies[0], outputs));
  BEV_RETURN_IF_ERROR(FindDepthAndFeatures(model, outputs, *encoder));
  BEV_RETURN_IF_ERROR(CheckDepthValues(model, encoder->depth, opened.sample));
  AddOffers(model, *encoder);
  BEV_RETURN_IF_ERROR(OfferFurtherOutputs(model, outputs, *encoder));
  return encoder;
}

}  // namespace bevserve

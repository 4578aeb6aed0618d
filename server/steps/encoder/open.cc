#include "server/steps/encoder/open.h"

#include <algorithm>
#include <cmath>
#include <ranges>

#include "kernels/limits.h"
#include "server/core/frame.h"
#include "server/steps/depth_image.h"

namespace bevserve {
namespace {

absl::Status FindEarlierOutputs(const NetworkSettings& settings,
                                const std::vector<TensorSpec>& outputs, EncoderNetwork& encoder) {
  for (size_t i = 0; i < settings.inputs.size(); ++i) {
    const ExtraInput& input = settings.inputs[i];
    if (input.source != InputSource::kEarlier) continue;
    const auto output = std::ranges::find(outputs, input.output, &TensorSpec::name);
    if (output == outputs.end())
      return Invalid("inputs: ", input.name, ": it has no output named ", input.output,
                     "; it returns ", Names(outputs));
    if (const std::string wanted = encoder.copies[0]->inputs()[i + 1].ToString();
        wanted != output->ToString()) {
      return Invalid("inputs: ", input.name, " is ", wanted, ", but the output ", input.output,
                     " is ", output->ToString(), "; give it that shape and dtype");
    }
    encoder.earlier_outputs[i] = output - outputs.begin();
  }
  return absl::OkStatus();
}

// The indices of the outputs that are not only for the next frame.
std::vector<size_t> OutputsToPool(const std::vector<TensorSpec>& outputs,
                                  const EncoderNetwork& encoder) {
  std::vector<size_t> indices;
  for (size_t i = 0; i < outputs.size(); ++i) {
    const bool is_kept = std::ranges::count(std::views::values(encoder.earlier_outputs), i) > 0;
    if (!is_kept || outputs[i].name == kDepthName || outputs[i].name == kFeaturesName)
      indices.push_back(i);
  }
  return indices.empty() ? std::vector<size_t>{0} : indices;
}

absl::Status FindDepthAndFeatures(const Model& model, const std::vector<TensorSpec>& outputs,
                                  EncoderNetwork& encoder) {
  const NetworkSettings& settings = model.settings.encoder_network;
  const std::vector<size_t> pooled = OutputsToPool(outputs, encoder);
  const bool joined = pooled.size() == 1;
  encoder.depth.output = pooled.front();
  encoder.features.output = pooled.back();
  if (outputs[pooled.front()].name == kFeaturesName || outputs[pooled.back()].name == kDepthName)
    std::swap(encoder.depth.output, encoder.features.output);

  const Layout layout = settings.output_layout;
  const ImageSize size = model.view.feature_size();
  const auto depths = static_cast<int>(model.view.depths.size());
  const std::vector<int64_t>& shape = outputs[encoder.features.output].shape;
  const int64_t planes = shape.size() == 4 ? shape[layout == Layout::kChannelsFirst ? 1 : 3] : 0;
  const int64_t channels =
      model.settings.channels != 0 ? model.settings.channels : planes - (joined ? depths : 0);

  const auto locate = [&](EncoderPart& part, int64_t all_planes, int64_t first_plane) {
    const TensorSpec& output = outputs[part.output];
    part.dtype = output.dtype().value_or(DType::kFloat32);
    part.strides =
        StridesOf({1, static_cast<int>(all_planes), static_cast<int>(size.pixels())}, layout);
    part.offset = first_plane * part.strides.plane * SizeOf(part.dtype);
    return output.dtype() &&
           output.shape == ImageShape(1, all_planes, size.height, size.width, layout);
  };
  if (pooled.size() <= 2 && channels >= 1 && channels <= kMaxChannels &&
      locate(encoder.depth, joined ? depths + channels : depths, 0) &&
      locate(encoder.features, joined ? depths + channels : channels, joined ? depths : 0)) {
    encoder.channels = static_cast<int>(channels);
    return absl::OkStatus();
  }
  const auto wanted = [&](const std::string& count) {
    return layout == Layout::kChannelsFirst
               ? absl::StrCat("[1, ", count, ", ", size.height, ", ", size.width, "]")
               : absl::StrCat("[1, ", size.height, ", ", size.width, ", ", count, "]");
  };
  const std::string c = model.settings.channels != 0 ? absl::StrCat(channels) : "C";
  return Invalid("for each image it returns ", Names(outputs), ", but the configuration calls for ",
                 wanted(absl::StrCat(depths, " + ", c)), ", or for depth ",
                 wanted(absl::StrCat(depths)), " and features ", wanted(c));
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
  if (settings.takes_points()) encoder.extra_inputs.push_back(PointsOffer());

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
  BEV_RETURN_IF_ERROR(FindEarlierOutputs(settings, outputs, *encoder));
  BEV_RETURN_IF_ERROR(FindDepthAndFeatures(model, outputs, *encoder));
  BEV_RETURN_IF_ERROR(CheckDepthValues(model, encoder->depth, opened.sample));
  AddOffers(model, *encoder);
  return encoder;
}

}  // namespace bevserve

#include "server/model/interface.h"

#include "server/model/networks.h"

namespace bevserve {

std::vector<InputOffer> InputsOf(const Model& model) {
  using enum InputOffer::For;
  const ImageSize size = model.view.feature_size();
  const std::vector<int64_t> depth{-1, std::ssize(model.view.depths), size.height, size.width};
  const std::vector<int64_t> features{-1, size.height, size.width,
                                      model.channels() > 0 ? model.channels() : -1};
  std::vector<InputOffer> inputs;
  if (model.settings.encoder != Encoder::kNone)
    inputs.push_back({kResize, {std::string(kImageName)}});
  inputs.push_back({kPool, {std::string(kDepthName), kBevFloat32, depth}});
  inputs.push_back({kPool, {std::string(kLogitsName), kBevFloat32, depth}});
  inputs.push_back({kPool, {std::string(kFeaturesName), kBevFloat32, features}});
  if (model.encoder) std::ranges::copy(model.encoder->extra_inputs, std::back_inserter(inputs));
  if (model.head) std::ranges::copy(model.head->extra_inputs, std::back_inserter(inputs));
  return inputs;
}

std::vector<const OutputOffer*> OutputsOf(const Model& model) {
  static const OutputOffer joined{Origin::kJoin, {std::string(kJoinedGridName)}};
  std::vector<const OutputOffer*> outputs{&GridOffer()};
  const auto add = [&](const std::vector<OutputOffer>& offers) {
    for (const OutputOffer& offer : offers) outputs.push_back(&offer);
  };
  if (model.settings.history || model.grid_network) outputs.push_back(&joined);
  if (model.head) add(model.head->offers);
  if (model.encoder) add(model.encoder->offers);
  return outputs;
}

const OutputOffer& GridOffer() {
  static const OutputOffer grid{Origin::kPool, {std::string(kGridName)}};
  return grid;
}

}  // namespace bevserve

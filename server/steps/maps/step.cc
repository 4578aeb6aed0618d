#include "server/steps/maps/step.h"

#include "kernels/detail/class_map/cpu.h"
#include "kernels/detail/class_map/cuda.h"
#include "server/model/networks.h"
#include "server/steps/flags.h"
#include "server/steps/maps/head_map.h"

namespace bevserve {
namespace {

Buffer SetUpClassMap(ProgramBuilder& program, const ScoreReduction& reduction, Buffer scores,
                     Buffer map) {
  SetUpFiniteCheck(program, scores, reduction.dtype,
                   reduction.outer * reduction.classes * reduction.inner,
                   FailIfSet(program, [] { return NetworkGaveNaN("head"); }));
  program.AddStep([=](const StepContext& step) {
    const void* in = step.memory.At(scores);
    auto* out = step.memory.At<uint8_t>(map);
    return step.stream.LaunchAsync(
        [&](cpu::ThreadPool& threads) { cpu::ReduceScores(reduction, in, out, threads); },
        [&](cudaStream_t stream) { return gpu::ReduceScoresAsync(reduction, in, out, stream); });
  });
  return map;
}

OutputOffer OfferReduced(const HeadMap& map, const ScoreReduction& reduction) {
  const auto set_up = [reduction, scores = map.output, bytes = map.spec.bytes()](
                          ProgramBuilder& program, std::span<const PlacedOutput> offers,
                          const Output* output) {
    return PlacedOutput{SetUpClassMap(program, reduction, offers[scores].data,
                                      program.ReserveOutput(output, bytes))};
  };
  return {.spec = map.spec, .made_from = {map.output}, .set_up = set_up};
}

absl::Status AttachMap(const MapSettings& keys, const Model& model, const SampleOutputs& sample,
                       HeadNetwork& head) {
  BEV_ASSIGN_OR_RETURN(const HeadMap map, FindHeadMap(keys, model.view.grid, head.outputs, sample));
  OutputOffer& offer = map.reduction ? head.offers.emplace_back(OfferReduced(map, *map.reduction))
                                     : head.offers[map.output];
  offer.classes = map.classes;
  offer.axes = map.axes;
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<std::string> ReadMaps(const YAML::Node& value,
                                     const std::filesystem::path& /*folder*/,
                                     ModelSettings& settings) {
  BEV_ASSIGN_OR_RETURN(const std::vector<MapSettings> maps, ListOf(ParseMap)(value));
  std::string text;
  for (const MapSettings& keys : maps) {
    if (std::ranges::count(maps, keys.name, &MapSettings::name) > 1)
      return Invalid("the name ", keys.name, " is taken");
    settings.after_head.push_back(
        {"maps", [keys](const Model& model, const SampleOutputs& sample, HeadNetwork& head) {
           return Within(keys.name + ": ", AttachMap(keys, model, sample, head));
         }});
    absl::StrAppend(&text, "map ", CanonicalText(keys), "\n");
  }
  return text;
}

}  // namespace bevserve

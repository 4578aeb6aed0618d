#include "server/steps/head/step.h"

#include <utility>
#include <vector>

#include "server/model/model.h"
#include "server/steps/flags.h"
#include "server/steps/head_memory.h"
#include "server/steps/resources.h"

namespace bevserve {
namespace {

// A batch changes a network's last bits. So unless the user chose its sizes, a head merges only
// frames that may have shared the encoder too.
bool MayShareBatch(const Frame& frame, const HeadNetwork& head) {
  const std::shared_ptr<const EncoderNetwork>& encoder = frame.model->encoder;
  return head.has_chosen_batch_sizes || (std::holds_alternative<ImageInputs>(frame.inputs) &&
                                         encoder && encoder->copies[0]->merges_callers());
}

// What a frame wants of one of the head's offers.
struct Demand {
  bool is_needed = false;
  const Output* output = nullptr;  // null if only later steps need it
};

std::vector<Demand> DemandsOf(const Frame& frame, const HeadNetwork& head) {
  std::vector<Demand> demands(head.offers.size());
  for (const Output& output : frame.outputs) {
    if (output.origin == Origin::kHead)
      demands[output.offer - head.offers.data()] = {true, &output};
  }
  // An offer is made only from earlier ones.
  for (size_t i = demands.size(); i-- > 0;) {
    for (const size_t source : head.offers[i].made_from)
      demands[source].is_needed |= demands[i].is_needed;
  }
  return demands;
}

// Returns a place for each of the head's offers, of which it sets the network's own.
std::vector<PlacedOutput> SetUpNetwork(ProgramBuilder& program, const HeadNetwork& head,
                                       Buffer grid, const ExtrasLoader& extras,
                                       const std::vector<Demand>& demands) {
  const Frame& frame = program.frame();
  Network& network = *head.copies[program.resources().index];
  NetworkCall call{.network = &network,
                   .role = "the head",
                   .rows = 1,
                   .may_share = MayShareBatch(frame, head),
                   .inputs = {grid}};
  const Buffer bad_input =
      FailIfSet(program, [] { return ClientSentNaN("the head's other inputs"); });
  HeadMemory memory(program);
  const std::span<const ExtraInput> inputs = frame.model->head_inputs();
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (inputs[i].looks_back()) {
      call.inputs.push_back(memory.SetUpInput(i));
      continue;
    }
    SetUpFiniteCheck(program, call.inputs.emplace_back(extras.Find(frame, inputs[i].name)),
                     network.inputs()[i + 1], bad_input);
  }
  std::vector<PlacedOutput> places(head.offers.size());
  for (size_t i = 0; i < head.outputs.size(); ++i) {
    if (demands[i].is_needed || memory.Keeps(i))
      places[i].data = program.ReserveOutput(demands[i].output, head.outputs[i].bytes());
    call.outputs.push_back(places[i].data);
  }
  program.AddNetworkCall(std::move(call));
  memory.SetUpKeeping(places);

  const Buffer bad_output =
      WarnOfNaNIfSet(program, "there is NaN or infinity in the head's outputs");
  for (size_t i = 0; i < head.outputs.size(); ++i) {
    if (demands[i].output != nullptr)
      SetUpFiniteCheck(program, places[i].data, head.outputs[i], bad_output);
  }
  return places;
}

// The reply has room for the most rows, and the client gets those that were filled.
void CutToRows(ProgramBuilder& program, const OutputOffer& offer, Buffer rows) {
  program.AddReport([=, &offer](const FrameContext& done, FrameResult& result) {
    result.output(offer.spec.name).output.spec.shape[0] = *done.memory.At<int32_t>(rows);
    return absl::OkStatus();
  });
}

}  // namespace

void SetUpHead(ProgramBuilder& program, const HeadNetwork& head, Buffer grid,
               const ExtrasLoader& extras) {
  const std::vector<Demand> demands = DemandsOf(program.frame(), head);
  program.BeginStage(Stage::kHead);
  std::vector<PlacedOutput> places = SetUpNetwork(program, head, grid, extras, demands);

  program.BeginStage(Stage::kBoxes);
  for (size_t i = head.outputs.size(); i < head.offers.size(); ++i) {
    if (!demands[i].is_needed) continue;
    const OutputOffer& offer = head.offers[i];
    places[i] = offer.set_up(program, places, demands[i].output);
    if (offer.rows_vary && demands[i].output != nullptr) CutToRows(program, offer, places[i].rows);
  }
}

}  // namespace bevserve

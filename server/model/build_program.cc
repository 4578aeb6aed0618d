#include "server/model/build_program.h"

#include "server/model/model.h"
#include "server/steps/boxes.h"
#include "server/steps/class_map.h"
#include "server/steps/colour_encoder.h"
#include "server/steps/dense_inputs.h"
#include "server/steps/depth_image.h"
#include "server/steps/encoder.h"
#include "server/steps/grid_network.h"
#include "server/steps/head.h"
#include "server/steps/join.h"
#include "server/steps/load_images.h"
#include "server/steps/load_tensors.h"
#include "server/steps/pool.h"
#include "server/steps/reply.h"
#include "server/steps/repool.h"
#include "server/steps/resize.h"
#include "server/steps/stereo.h"

namespace bevserve {
namespace {

// Chooses one frame's steps. Build() has them in order.
class FrameSteps {
 public:
  FrameSteps(const Frame& frame, const Backend& backend, size_t device)
      : frame_(frame),
        model_(*frame.model),
        device_(device),
        program_(frame, backend),
        extras_(program_) {
    if (frame.joins_grids && model_.settings.history && model_.earlier_grids() > 0)
      history_ = &*model_.settings.history;
  }

  Program Build() && {
    program_.BeginStage(Stage::kEncode);
    Encoded encoded = Encode();
    encoded.form.depth_threshold =
        static_cast<float>(model_.settings.depth_threshold.value_or(kNoThreshold));

    program_.BeginStage(Stage::kPool);
    const Output* grid_output = frame_.FindOutput(OutputKind::kGrid);
    const bool pools_for_joining =
        frame_.history_only ? Aligns(Alignment::kWarp) : frame_.joins_grids;
    const Encoded inputs =
        SetUpPoolInputs(program_, encoded, HowPlansAreUsed(),
                        grid_output != nullptr || pools_for_joining || Aligns(Alignment::kPool));
    const Grids answered = grid_output == nullptr ? Grids() : PoolOutput(inputs, *grid_output);
    GridsToJoin parts{pools_for_joining ? PoolForJoining(inputs, answered) : Grids(), history_};

    if (history_ != nullptr || (pools_for_joining && model_.grid_network))
      program_.BeginStage(Stage::kHistory);
    if (Aligns(Alignment::kPool)) {
      const Encoded kept = SetUpKeepEncoded(program_, inputs);
      if (pools_for_joining) SetUpEarlierPools(program_, kept, parts.grids);
    }
    if (frame_.keeps_history && !Aligns(Alignment::kWarp)) program_.AwaitTurn();
    if (pools_for_joining && model_.grid_network)
      parts.grids = SetUpGridNetwork(program_, *model_.grid_network, device_, parts.grids);
    if (Aligns(Alignment::kWarp)) parts.kept = SetUpKeepGrid(program_, parts.grids);

    if (const Output* joined = frame_.FindOutput(OutputKind::kJoinedGrid))
      SetUpJoin(program_, parts, {.channels = parts.grids.form.channels}, joined);
    if (frame_.runs_head()) RunHead(*model_.head, SetUpJoin(program_, parts, model_.head->input));

    program_.BeginStage(Stage::kDownload);
    SetUpReply(program_);
    return std::move(program_).Finish();
  }

 private:
  bool Aligns(Alignment alignment) const {
    return history_ != nullptr && history_->align == alignment;
  }

  // Which kernel suits a fixed rig depends on its cameras, and kept tensors must keep their form.
  PlanUse HowPlansAreUsed() const {
    const bool rig_may_change =
        Aligns(Alignment::kPool) && model_.settings.allows_missing_cameras();
    return model_.settings.fixed_rig && !rig_may_change ? PlanUse::kRepeatedly : PlanUse::kOnce;
  }

  Encoded Encode() {
    if (const auto* tensors = std::get_if<TensorInputs>(&frame_.inputs))
      return SetUpTensorLoading(program_, *tensors, extras_);
    SetUpImageLoading(program_, std::get<ImageInputs>(frame_.inputs), extras_);
    if (!model_.encoder)
      return SetUpColourEncoder(program_, SetUpResize(program_), model_.view.stride);

    const EncoderNetwork& encoder = *model_.encoder;
    const Buffer images = SetUpResizeAndNormalise(program_, encoder.normalisation);
    std::vector<Buffer> others(model_.settings.encoder_network.inputs.size());
    std::vector<Buffer> outputs(encoder.copies[0]->outputs().size());
    for (size_t i = 0; i < others.size(); ++i) others[i] = MakeEncoderInput(i, outputs);
    const Encoded encoded = SetUpEncoder(program_, encoder, device_, images, others, outputs);
    // These copies are only for the client to look at. Pooling from them would change a grid's last
    // bits.
    if (const Output* depth = frame_.FindOutput(OutputKind::kDepth))
      SetUpDenseDepth(program_, encoded, depth);
    if (const Output* features = frame_.FindOutput(OutputKind::kFeatures))
      SetUpDenseFeatures(program_, encoded, features);
    return encoded;
  }

  // An input that is the earlier frame's output gives that output its place in `outputs`.
  Buffer MakeEncoderInput(size_t index, std::vector<Buffer>& outputs) {
    const ExtraInput& input = model_.settings.encoder_network.inputs[index];
    const TensorSpec& row = model_.encoder->copies[0]->inputs()[index + 1];
    const DType dtype = row.dtype().value_or(DType::kFloat32);
    switch (input.source) {
      case InputSource::kRequest:
      case InputSource::kCalibration:
        return extras_.Find(frame_, input.name);
      case InputSource::kPoints:
        return SetUpDepthImage(program_, extras_.Find(frame_, kPointsName), dtype);
      case InputSource::kCameraMotion:
        return SetUpCameraMotion(program_, dtype);
      case InputSource::kHasEarlier:
        return SetUpHasEarlier(program_, dtype);
      case InputSource::kEarlier:
        break;
    }
    Buffer& kept = outputs[model_.encoder->earlier_outputs.at(index)];
    if (!kept) kept = program_.ReserveKept(row.bytes() * frame_.most_cameras(), input.output);
    return SetUpEarlierOutput(program_, kept, row.bytes());
  }

  Grids PoolOutput(const Encoded& inputs, const Output& output) {
    const GridForm form{output.spec.dtype().value_or(DType::kFloat32),
                        output.layout == Layout::kChannelsLast ? GridOrder::kChannelsLast
                                                               : GridOrder::kChannelsFirst,
                        frame_.channels};
    const Grids grid = Grids::At(program_.ReserveOutput(&output), frame_, form);
    SetUpPool(program_, inputs, grid);
    return grid;
  }

  // Pools in the form that the next network takes, since that costs about what converting would.
  // It leaves room for earlier frames that will be pooled again.
  Grids PoolForJoining(const Encoded& inputs, const Grids& answered) {
    GridForm form{.channels = frame_.channels};
    if (model_.head) form = model_.head->input;
    if (model_.grid_network) form = model_.grid_network->input;
    if (form.order == GridOrder::kVolume) form.order = GridOrder::kChannelsFirst;
    const int count = Aligns(Alignment::kPool) ? history_->frames + 1 : 1;
    if (count == 1 && answered.buffer && answered.form == form) return answered;
    const Grids grids = Grids::Reserve(program_, form, count);
    SetUpPool(program_, inputs, grids);
    return grids;
  }

  // A batch changes a network's last bits. So unless the user chose its sizes, a head merges only
  // frames that may have shared the encoder too.
  bool MayShareHeadBatch() const {
    return model_.head->has_chosen_batch_sizes ||
           (std::holds_alternative<ImageInputs>(frame_.inputs) && model_.encoder &&
            model_.encoder->copies[0]->merges_callers());
  }

  void RunHead(const HeadNetwork& head, Buffer joined) {
    std::vector<Buffer> inputs{joined};
    for (const ExtraInput& input : model_.head_inputs())
      inputs.push_back(extras_.Find(frame_, input.name));
    const Output* boxes = frame_.FindOutput(OutputKind::kBoxes);
    std::vector<size_t> for_later_steps =
        boxes == nullptr ? std::vector<size_t>() : MapsOf(*head.boxes);
    for (const Output& output : frame_.outputs) {
      if (output.kind == OutputKind::kMap)
        for_later_steps.push_back(head.maps[output.head_index].output);
    }
    program_.BeginStage(Stage::kHead);
    const std::vector<Buffer> outputs =
        SetUpHead(program_, head, device_, inputs, MayShareHeadBatch(), for_later_steps);

    program_.BeginStage(Stage::kBoxes);
    if (boxes != nullptr) SetUpBoxes(program_, head, outputs, *boxes);
    for (const Output& output : frame_.outputs) {
      if (output.kind != OutputKind::kMap) continue;
      const HeadMap& map = head.maps[output.head_index];
      if (map.reduction) SetUpClassMap(program_, *map.reduction, outputs[map.output], output);
    }
  }

  const Frame& frame_;
  const Model& model_;
  const size_t device_;
  const HistorySettings* history_ = nullptr;  // set if earlier grids are joined to the call's
  ProgramBuilder program_;
  const ExtrasLoader extras_;
};

}  // namespace

Program BuildProgram(const Frame& frame, const Backend& backend, size_t device) {
  return FrameSteps(frame, backend, device).Build();
}

}  // namespace bevserve

#include "server/steps/build_program.h"

#include "server/model/model.h"
#include "server/steps/colour_encoder.h"
#include "server/steps/encoder/step.h"
#include "server/steps/head/grid_network.h"
#include "server/steps/head/step.h"
#include "server/steps/history/frame_history.h"
#include "server/steps/history/repool.h"
#include "server/steps/join.h"
#include "server/steps/load/images.h"
#include "server/steps/load/tensors.h"
#include "server/steps/pool/step.h"
#include "server/steps/reply.h"
#include "server/steps/resize.h"
#include "server/steps/resources.h"

namespace bevserve {
namespace {

// Chooses one frame's steps. Build() has them in order.
class FrameSteps {
 public:
  FrameSteps(const Frame& frame, const DeviceResources& device)
      : frame_(frame),
        model_(*frame.model),
        program_(frame, device.backend, device),
        plan_(program_.data().Get<FramePlan>(program_)),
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
    const Output* grid_output = frame_.FindOutput(Origin::kPool);
    const bool runs_head = model_.RunsHeadFor(frame_);
    const bool pools_for_joining =
        frame_.history_only ? Aligns(Alignment::kWarp) || runs_head : frame_.joins_grids;
    const PoolInputs inputs =
        SetUpPoolInputs(program_, plan_, encoded, HowPlansAreUsed(),
                        grid_output != nullptr || pools_for_joining || Aligns(Alignment::kPool));
    const Grids answered = grid_output == nullptr ? Grids() : PoolOutput(inputs, *grid_output);
    GridsToJoin parts{pools_for_joining ? PoolForJoining(inputs, answered) : Grids(), history_};

    if (history_ != nullptr || (runs_head && frame_.keeps_history) ||
        (pools_for_joining && model_.grid_network))
      program_.BeginStage(Stage::kHistory);
    if (Aligns(Alignment::kPool)) {
      const PoolInputs kept = SetUpKeepEncoded(program_, inputs);
      if (pools_for_joining) SetUpEarlierPools(program_, kept, parts.grids);
    }
    if (frame_.keeps_history && !Aligns(Alignment::kWarp)) FrameHistory::Await(program_);
    if (pools_for_joining && model_.grid_network)
      parts.grids = SetUpGridNetwork(program_, *model_.grid_network, parts.grids);
    if (Aligns(Alignment::kWarp)) parts.kept = SetUpKeepGrid(program_, parts.grids);

    if (const Output* joined = frame_.FindOutput(Origin::kJoin))
      SetUpJoin(program_, parts, {.channels = parts.grids.form.channels}, joined);
    if (runs_head)
      SetUpHead(program_, *model_.head, SetUpJoin(program_, parts, model_.head->input), extras_);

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
    const std::vector<SourceImage>& images =
        SetUpImageLoading(program_, std::get<ImageInputs>(frame_.inputs), extras_);
    return model_.encoder
               ? SetUpEncoder(program_, *model_.encoder, images, extras_)
               : SetUpColourEncoder(program_, SetUpResize(program_, images), model_.view.stride);
  }

  Grids PoolOutput(const PoolInputs& inputs, const Output& output) {
    const GridForm form{output.spec.dtype().value_or(DType::kFloat32),
                        output.layout == Layout::kChannelsLast ? GridOrder::kChannelsLast
                                                               : GridOrder::kChannelsFirst,
                        frame_.channels};
    const Grids grid = Grids::At(program_.ReserveOutput(&output), frame_, form);
    SetUpPool(program_, plan_, inputs, grid);
    return grid;
  }

  // Pools in the form that the next network takes, since that costs about what converting would.
  // It leaves room for earlier frames that will be pooled again.
  Grids PoolForJoining(const PoolInputs& inputs, const Grids& answered) {
    GridForm form{.channels = frame_.channels};
    if (model_.head) form = model_.head->input;
    if (model_.grid_network) form = model_.grid_network->input;
    if (form.order == GridOrder::kVolume) form.order = GridOrder::kChannelsFirst;
    const int count = Aligns(Alignment::kPool) ? history_->frames + 1 : 1;
    if (count == 1 && answered.buffer && answered.form == form) return answered;
    const Grids grids = Grids::Reserve(program_, form, count);
    SetUpPool(program_, plan_, inputs, grids);
    return grids;
  }

  const Frame& frame_;
  const Model& model_;
  const HistorySettings* history_ = nullptr;  // set if earlier grids are joined to the call's
  ProgramBuilder program_;
  FramePlan& plan_;
  const ExtrasLoader extras_;
};

}  // namespace

Program BuildProgram(const Frame& frame, const DeviceResources& device) {
  return FrameSteps(frame, device).Build();
}

}  // namespace bevserve

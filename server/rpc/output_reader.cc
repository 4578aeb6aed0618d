#include "server/rpc/output_reader.h"

#include <algorithm>

#include "absl/strings/str_join.h"
#include "kernels/quote.h"
#include "kernels/status_macros.h"
#include "server/rpc/dense_reader.h"

namespace bevserve {
namespace {

absl::StatusOr<OutputChoice> ReadOutput(const v1::OutputRequest& request,
                                        const std::vector<OutputChoice>& offered) {
  const std::string_view name = request.name().empty() ? kGridName : request.name();
  const auto found = std::ranges::find(offered, name, &OutputChoice::name);
  if (found == offered.end()) {
    const std::string names = absl::StrJoin(
        offered, ", ", [](std::string* out, const OutputChoice& c) { out->append(c.name); });
    return Invalid("name: got ", Quote(name), "; this model has ", Printable(names));
  }
  OutputChoice choice = *found;
  BEV_RETURN_IF_ERROR(CheckDense(request.encoding()));
  const bool has_dtype = request.dtype() != v1::DATA_TYPE_UNSPECIFIED;
  if (choice.kind != OutputKind::kGrid &&
      (has_dtype || request.layout() != v1::LAYOUT_UNSPECIFIED)) {
    return Invalid(has_dtype ? "dtype" : "layout", ": only the grid's can be chosen");
  }
  if (has_dtype) {
    BEV_ASSIGN_OR_RETURN(choice.grid_format.dtype, ReadDType(request.dtype()));
  }
  BEV_ASSIGN_OR_RETURN(choice.grid_format.layout,
                       ReadLayout(request.layout(), Layout::kChannelsFirst));
  return choice;
}

Output EncoderOutput(const OutputChoice& choice, const EncoderNetwork& encoder,
                     FrustumShape shape) {
  Output output{choice.kind, encoder.copies[0]->inputs()[0].WithRows(shape.cameras),
                encoder.normalisation.layout};
  output.spec.name = choice.name;
  if (choice.kind == OutputKind::kInput) return output;
  const bool depth = choice.kind == OutputKind::kDepth;
  const Layout layout = depth ? Layout::kChannelsFirst : Layout::kChannelsLast;
  const DType weights = encoder.depth_is_logits ? DType::kFloat32 : encoder.depth.dtype;
  output.layout = layout;
  output.spec.element = ElementOf(depth ? weights : encoder.features.dtype);
  output.spec.shape = ImageShape(shape.cameras, depth ? shape.depths : encoder.channels,
                                 shape.height, shape.width, layout);
  return output;
}

}  // namespace

std::vector<OutputChoice> OutputsOf(const Model& model) {
  std::vector<OutputChoice> outputs(1);
  for (size_t i = 0; model.head && i < model.head->outputs.size(); ++i) {
    outputs.push_back({OutputKind::kHead, model.head->outputs[i].name, i});
  }
  if (model.encoder) {
    outputs.push_back({OutputKind::kInput, std::string(kInputName)});
    outputs.push_back({OutputKind::kDepth, std::string(kDepthName)});
    outputs.push_back({OutputKind::kFeatures, std::string(kFeaturesName)});
  }
  return outputs;
}

absl::StatusOr<std::vector<OutputChoice>> ReadOutputs(
    const google::protobuf::RepeatedPtrField<v1::OutputRequest>& requests, const Model& model) {
  if (requests.empty()) return std::vector<OutputChoice>(1);
  const std::vector<OutputChoice> offered = OutputsOf(model);
  std::vector<OutputChoice> choices;
  for (const v1::OutputRequest& request : requests) {
    const std::string label = absl::StrCat("outputs[", choices.size(), "].");
    BEV_ASSIGN_OR_RETURN(OutputChoice choice, Within(label, ReadOutput(request, offered)));
    if (std::ranges::count(choices, choice.name, &OutputChoice::name) > 0) {
      return Invalid(label, "name: ", choice.name, " is asked for twice");
    }
    choices.push_back(std::move(choice));
  }
  return choices;
}

absl::Status AddOutputs(const std::vector<OutputChoice>& choices, const Model& model,
                        Frame& frame) {
  for (const OutputChoice& choice : choices) {
    if (choice.kind == OutputKind::kGrid) {
      frame.AddGridOutput(choice.grid_format);
    } else if (choice.kind == OutputKind::kHead) {
      if (frame.channels() != model.head->channels) {
        return Invalid("inputs: features has ", frame.channels(), " channels, but the head takes ",
                       model.head->channels);
      }
      frame.head = model.head.get();
      frame.AddOutput({choice.kind, model.head->outputs[choice.head_index], {}, choice.head_index});
    } else if (std::holds_alternative<ImageInputs>(frame.inputs)) {
      frame.AddOutput(EncoderOutput(choice, *model.encoder, frame.projection.shape));
    } else {
      return Invalid("inputs: the output ", choice.name,
                     " comes from the encoder, which needs images");
    }
  }
  return absl::OkStatus();
}

}  // namespace bevserve

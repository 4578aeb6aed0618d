#include "server/model/open_network.h"

#include <algorithm>

#include "absl/strings/str_join.h"
#include "common/quote.h"
#include "server/model/model.h"
#include "server/model/network_hash.h"
#include "server/runtime/batch_check.h"
#include "server/runtime/mapped_files.h"
#include "spdlog/spdlog.h"

namespace bevserve {
namespace {

// Puts the declared inputs in the order of the wanted ones.
absl::Status MatchByName(const std::vector<WantedInput>& wanted,
                         std::vector<TensorSpec>& declared) {
  if (declared.size() != wanted.size()) {
    return Invalid("it takes ", Names(declared), ", but the configuration gives it ", wanted.size(),
                   " input", wanted.size() == 1 ? "" : "s", "; list its others under `inputs`");
  }
  for (size_t i = 1; i < wanted.size(); ++i) {
    const auto found = std::ranges::find(declared, wanted[i].name, &TensorSpec::name);
    if (found == declared.end()) {
      return Invalid("it has no input ", Quote(wanted[i].name), "; it takes ", Names(declared));
    }
    std::swap(*found, declared[i]);
  }
  return absl::OkStatus();
}

// Finds which of an encoder's inputs have a frame axis, and takes it out of the declared shapes.
FrameAxes TakeFrameAxes(const NetworkSettings& settings, const std::vector<WantedInput>& wanted,
                        std::vector<TensorSpec>& declared) {
  FrameAxes found(wanted.size(), settings.has_frame_axis);
  for (size_t i = 0; i < declared.size(); ++i) {
    std::vector<int64_t>& shape = declared[i].shape;
    found[i] = shape.size() == wanted[i].shape.size() + 1 && shape[0] <= 1;
    if (found[i]) shape.erase(shape.begin());
  }
  return found;
}

// Takes names and dtypes from what the file declares, and checks the shapes against it.
absl::StatusOr<std::vector<TensorSpec>> AgreeOnInputs(const std::vector<WantedInput>& wanted,
                                                      std::vector<TensorSpec> declared,
                                                      const std::vector<int>& batch_sizes) {
  std::vector<TensorSpec> inputs;
  for (size_t i = 0; i < wanted.size(); ++i) {
    const std::optional<DType> fallback = declared.empty() ? wanted[0].dtype : declared[i].dtype();
    const DType dtype = wanted[i].dtype.value_or(fallback.value_or(DType::kFloat32));
    inputs.push_back({declared.empty() ? "" : declared[i].name, ElementOf(dtype), wanted[i].shape});
    if (declared.empty()) continue;
    for (const int size : batch_sizes) {
      const TensorSpec given = inputs.back().WithRows(size);
      const auto agrees = [](int64_t theirs, int64_t ours) { return theirs < 0 || theirs == ours; };
      if (given.element != declared[i].element ||
          !std::ranges::equal(declared[i].shape, given.shape, agrees)) {
        return Invalid("its input ", Quote(given.name), " is ", declared[i].ToString(),
                       ", but the configuration makes ", given.ToString());
      }
    }
  }
  return inputs;
}

// The one batch size that the file declares, or else none.
std::vector<int> DeclaredBatchSizes(const std::vector<TensorSpec>& declared) {
  for (const TensorSpec& input : declared) {
    if (!input.shape.empty() && input.shape[0] > 0) return {static_cast<int>(input.shape[0])};
  }
  return {};
}

absl::StatusOr<std::unique_ptr<Network>> CreateChecked(
    BatchRunner runner, const std::vector<WantedInput>& wanted, const std::vector<int>& batch_sizes,
    std::string_view if_it_never_runs, LoadingContext context, SampleOutputs& sample) {
  std::vector<SyntheticInput> synthetic(wanted.size());
  std::ranges::transform(wanted, synthetic.begin(), &WantedInput::synthetic);
  absl::StatusOr<CheckedBatchSizes> checked = ChooseBatchSizes(runner, synthetic, batch_sizes);
  if (!checked.ok()) {
    const bool never_ran = runner.outputs().empty();
    return absl::Status(checked.status().code(), absl::StrCat(checked.status().message(),
                                                              never_ran ? if_it_never_runs : ""));
  }
  for (const std::string& warning : checked->warnings)
    spdlog::warn("model {}: {}: {}", context.model_name, context.role, warning);
  sample = std::move(checked->sample);
  return Network::Create(std::move(runner), std::move(checked->sizes));
}

void LogForPlugin(int32_t is_warning, const char* label, const char* text) {
  spdlog::log(is_warning != 0 ? spdlog::level::warn : spdlog::level::info, "{}: {}", label,
              Printable(text));
}

absl::StatusOr<std::unique_ptr<Network>> OpenOn(Backend& backend, const NetworkSettings& settings,
                                                const std::vector<WantedInput>& wanted,
                                                std::vector<int> batch_sizes,
                                                LoadingContext context, SampleOutputs& sample) {
  BEV_RETURN_IF_ERROR(backend.BindThread());
  const std::string provider = settings.provider.empty() ? backend.name() : settings.provider;
  const bool on_host = provider == "cpu";
  BEV_ASSIGN_OR_RETURN(auto workspace, Within("provider " + provider + ": ",
                                              backend.CreateWorkspace(on_host, context.priority)));
  std::vector<const char*> libraries(settings.libraries.size() + 1);
  std::ranges::transform(settings.libraries, libraries.begin(), &std::filesystem::path::c_str);
  const std::string label = absl::StrCat("model ", context.model_name, ": ", context.role);
  BEV_ASSIGN_OR_RETURN(
      auto session,
      OpenSession(
          context.plugin_folder,
          {settings.path.c_str(), provider.c_str(), settings.engine_cache.c_str(),
           workspace->runtime_stream(), workspace->runtime_device(), settings.cuda_graphs ? 1 : 0,
           libraries.data(), settings.optimise.value_or(!on_host) ? 1 : 0, LogForPlugin,
           label.c_str(), settings.record_ranges.c_str(), settings.int8_scales.data(),
           static_cast<int32_t>(settings.int8_scales.size())}));
  BEV_ASSIGN_OR_RETURN(std::vector<TensorSpec> declared, session->DescribeInputs());
  if (!declared.empty()) BEV_RETURN_IF_ERROR(MatchByName(wanted, declared));
  const bool may_lack_frame_axis =
      context.may_have_frame_axis && declared.empty() && !settings.has_frame_axis;
  const char* mend = may_lack_frame_axis ? "; if it takes [1,N,3,H,W], give `layout: bnchw`" : "";
  FrameAxes frame_axes =
      context.may_have_frame_axis ? TakeFrameAxes(settings, wanted, declared) : FrameAxes();
  if (batch_sizes.empty()) batch_sizes = DeclaredBatchSizes(declared);
  BEV_ASSIGN_OR_RETURN(auto inputs,
                       AgreeOnInputs(wanted, std::move(declared),
                                     batch_sizes.empty() ? std::vector{1} : batch_sizes));
  BEV_ASSIGN_OR_RETURN(
      BatchRunner runner,
      BatchRunner::Create(std::move(workspace), std::move(session), std::move(inputs),
                          RowsForBatchCheck(batch_sizes, on_host), std::move(frame_axes)));
  return CreateChecked(std::move(runner), wanted, batch_sizes, mend, context, sample);
}

// A file that was replaced after it was hashed would be served under the old one's hash.
absl::Status CheckFilesUnchanged(const NetworkSettings& settings) {
  const auto has = [](const std::filesystem::path& path, const std::string& hash) {
    return HashNetwork(path).value_or("") == hash;
  };
  if (has(settings.path, settings.file_hash) &&
      std::ranges::equal(settings.libraries, settings.library_hashes, has))
    return absl::OkStatus();
  return absl::AbortedError("the files changed while they were being loaded");
}

}  // namespace

WantedInput WantedFor(const ExtraInput& input) {
  WantedInput wanted{
      input.name, input.dtype, {1}, {.is_calibration = input.source == InputSource::kCalibration}};
  wanted.shape.insert(wanted.shape.end(), input.shape.begin(), input.shape.end());
  if (input.source == InputSource::kHasEarlier) wanted.synthetic.fixed = {1};
  if (input.source == InputSource::kTimeStep) wanted.synthetic.fixed = {0.5F};
  if (input.source == InputSource::kEgoMotion)  // a metre forward
    wanted.synthetic.fixed = {1, 0, 0, 1, 0, 1, 0, 0, 0, 0, 1, 0, 0, 0, 0, 1};
  if (input.source == InputSource::kCameraMotion)  // a metre forward
    wanted.synthetic.fixed = {1, 0, 0, 0, 0, 1, 0, 0, 0, 0, 1, 1, 0, 0, 0, 1};
  return wanted;
}

absl::StatusOr<OpenedNetwork> OpenNetwork(const NetworkSettings& settings,
                                          const std::vector<WantedInput>& wanted,
                                          std::vector<int> batch_sizes, LoadingContext context) {
  OpenedNetwork opened;
  for (const std::unique_ptr<Backend>& backend : context.backends) {
    BEV_ASSIGN_OR_RETURN(opened.copies.emplace_back(),
                         OpenOn(*backend, settings, wanted, batch_sizes, context, opened.sample));
    batch_sizes = opened.copies.front()->batch_sizes();
  }
  for (const std::filesystem::path& file : FilesOfNetwork(settings.path))
    BEV_RETURN_IF_ERROR(DetachFromFile(file));
  BEV_RETURN_IF_ERROR(CheckFilesUnchanged(settings));
  return opened;
}

absl::StatusOr<std::vector<TensorSpec>> NamedOutputs(const Network& network,
                                                     const NetworkSettings& settings) {
  std::vector<TensorSpec> outputs = network.outputs();
  if (!settings.outputs.empty() && settings.outputs.size() != outputs.size()) {
    return Invalid("it returns ", Names(outputs), ", but `outputs` has ", settings.outputs.size(),
                   " names");
  }
  if (std::ranges::is_permutation(outputs, settings.outputs, {}, &TensorSpec::name)) return outputs;
  for (size_t i = 0; i < settings.outputs.size(); ++i) {
    const std::string& name = settings.outputs[i];
    if (name != outputs[i].name &&
        std::ranges::count(network.outputs(), name, &TensorSpec::name) > 0) {
      return Invalid("outputs: they are renamed in order, which would give the name ", name,
                     " to another output than the file's own; it returns ",
                     Names(network.outputs()));
    }
    outputs[i].name = name;
  }
  return outputs;
}

std::string NameForClients(const std::vector<TensorSpec>& outputs, size_t index) {
  return outputs[index].name.empty() ? absl::StrCat("output", index) : outputs[index].name;
}

absl::Status CheckOutputName(const std::string& name, bool is_taken) {
  if (CheckName(name).ok() && !is_taken) return absl::OkStatus();
  return Invalid("the name of its output ", Quote(name),
                 " is taken or not plain; give others under `outputs`");
}

std::string Names(const std::vector<TensorSpec>& specs) {
  return absl::StrJoin(specs, ", ", [](std::string* out, const TensorSpec& spec) {
    absl::StrAppend(out, Printable(spec.name), spec.name.empty() ? "" : " ", spec.ToString());
  });
}

}  // namespace bevserve

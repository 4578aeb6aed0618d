#include "client/cli/request.h"

#include <algorithm>

#include "absl/strings/ascii.h"
#include "absl/strings/strip.h"
#include "client/cli/drive.h"
#include "client/cpp/sample.h"
#include "common/quote.h"
#include "kernels/status_macros.h"

namespace bevserve::cli {
namespace {

// Of the outputs, only a head's are among the model's tensors.
bool RunsHead(const v1::Model& model, const std::vector<std::string>& outputs) {
  return std::ranges::any_of(model.tensors(), [&](const v1::Tensor& tensor) {
    return std::ranges::count(outputs, tensor.name()) > 0;
  });
}

client::SampleOptions WhatToLoad(const v1::Model& model, const FrameFlags& flags) {
  client::SampleOptions options{.prefer_images = !model.encoder().empty(),
                                .allow_missing_images = !model.cameras().empty()};
  if (!flags.dtype.empty()) {
    options.dtype = flags.dtype == "fp16" ? v1::DATA_TYPE_FP16 : v1::DATA_TYPE_FP32;
  }
  // An encoder may have an input of its own called "points", which is then among the tensors.
  options.points = std::ranges::count(model.inputs(), "points") > 0 &&
                   std::ranges::count(model.tensors(), "points", &v1::Tensor::name) == 0;
  for (const v1::Tensor& tensor : model.tensors()) {
    if (std::ranges::count(model.inputs(), tensor.name()) == 0) continue;
    const bool for_each_camera = !tensor.shape().empty() && tensor.shape(0) == -1;
    if (for_each_camera) {
      options.extra_inputs.push_back(tensor);
    } else if (RunsHead(model, flags.outputs)) {
      options.head_inputs.push_back(tensor);
    }
  }
  return options;
}

}  // namespace

client::Client Connect(const ServerFlags& flags) {
  client::ClientOptions options{.timeout = std::chrono::duration<double>(flags.timeout_seconds),
                                .retries = flags.retries,
                                .token_file = flags.token_file,
                                .cleartext_token = flags.cleartext_token};
  if (flags.tls ||
      !(flags.tls_ca + flags.tls_cert + flags.tls_key + flags.tls_server_name).empty()) {
    options.tls = {flags.tls_ca, flags.tls_cert, flags.tls_key, flags.tls_server_name};
  }
  return client::Client(flags.target, options);
}

absl::StatusOr<v1::ListModelsResponse> Describe(const client::Client& client,
                                                const ServerFlags& flags) {
  absl::StatusOr<v1::ListModelsResponse> server = client.ListModels();
  if (absl::IsUnauthenticated(server.status()))
    return Within("see --token-file: ", std::move(server));
  if (absl::IsInvalidArgument(server.status())) return server;
  return Within(absl::StrCat("no bevserve answered at ", Printable(flags.target), ": "),
                std::move(server));
}

absl::StatusOr<Request> PrepareRequest(const client::Client& client, const FrameFlags& flags,
                                       bool videos) {
  BEV_ASSIGN_OR_RETURN(const v1::ListModelsResponse server, Describe(client, flags.server));
  Request request{.shared_memory_socket = server.capabilities().shared_memory_socket()};
  const auto model = std::ranges::find(server.models(), flags.model, &v1::Model::name);
  if (model != server.models().end()) request.model = *model;
  client::SampleOptions options = WhatToLoad(request.model, flags);
  options.videos = videos;
  BEV_ASSIGN_OR_RETURN(request.frame, client::LoadSample(flags.sample, options));
  for (v1::Tensor& input : *request.frame.mutable_inputs()) {
    if (input.camera().empty()) continue;
    input.set_bit_depth(flags.file.bit_depth);
    input.set_exif_orientation(static_cast<v1::ExifOrientation>(flags.file.orientation));
  }
  request.is_sequence = request.model.has_history() ||
                        std::ranges::find_first_of(
                            flags.outputs, request.model.stateful_outputs()) != flags.outputs.end();
  if (request.is_sequence) {
    Drive(/*hz=*/1).StampNext(request.frame);
    request.frame.set_reset_history(true);
  }
  for (const std::string& name : flags.outputs) {
    v1::OutputRequest& output = request.outputs.emplace_back();
    output.set_name(name);
    if (name != "grid") continue;
    output.set_dtype(flags.int8 ? v1::DATA_TYPE_INT8 : options.dtype);
    if (flags.sparse) output.set_encoding(v1::ENCODING_SPARSE);
    if (!flags.region.empty()) {
      v1::RegionOfInterest& region = *output.mutable_region();
      region.set_x_low(flags.region[0]);
      region.set_x_high(flags.region[1]);
      region.set_y_low(flags.region[2]);
      region.set_y_high(flags.region[3]);
    }
    if (flags.channels_last) output.set_layout(v1::LAYOUT_CHANNELS_LAST);
  }
  return request;
}

absl::StatusOr<Request> Shared(Request request, const FrameFlags& flags) {
  if (flags.shared_memory_mib == 0) return request;
  BEV_ASSIGN_OR_RETURN(
      client::SharedMemory memory,
      client::SharedMemory::Open(request.shared_memory_socket, flags.shared_memory_mib << 20));
  BEV_RETURN_IF_ERROR(memory.Adopt(request.frame));
  request.memory = std::move(memory);
  return request;
}

std::string StageName(v1::Stage stage) {
  if (!v1::Stage_IsValid(stage)) return absl::StrCat("stage ", stage);
  return absl::AsciiStrToLower(absl::StripPrefix(v1::Stage_Name(stage), "STAGE_"));
}

}  // namespace bevserve::cli

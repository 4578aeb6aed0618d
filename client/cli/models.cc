#include <google/protobuf/json/json.h>

#include <format>
#include <iostream>

#include "absl/strings/str_join.h"
#include "client/cli/commands.h"
#include "client/cli/request.h"
#include "kernels/status_macros.h"

namespace bevserve::cli {
namespace {

absl::Status PrintJson(const v1::ListModelsResponse& server) {
  google::protobuf::json::PrintOptions options;
  options.add_whitespace = true;
  options.always_print_fields_with_no_presence = true;
  options.preserve_proto_field_names = true;
  std::string text;
  BEV_RETURN_IF_ERROR(google::protobuf::json::MessageToJsonString(server, &text, options));
  std::cout << text;
  return absl::OkStatus();
}

std::string DescribeHistory(const v1::History& history) {
  const std::string spacing = history.spacing_seconds() > 0
                                  ? std::format("{} s apart", history.spacing_seconds())
                                  : "consecutive";
  if (history.frames() == 0)
    return (history.rebuild_frames() > 0 ? "the head's memory, "
                                         : "the encoder's earlier frame, ") +
           spacing;
  return std::format("{} earlier frame{}, {}", history.frames(), history.frames() == 1 ? "" : "s",
                     spacing);
}

void PrintTable(const v1::ListModelsResponse& server) {
  const v1::Capabilities& capabilities = server.capabilities();
  std::cout << std::format("bevserve {}, back end {}", capabilities.version(),
                           capabilities.backend());
  for (const std::string& device : capabilities.devices()) std::cout << ", " << device;

  constexpr std::string_view kRow = "{:<16} {:<8} {:<10} {:<12} {:<12} {:<5} {:<7} {}\n";
  std::cout << "\n\n"
            << std::format(kRow, "MODEL", "ENCODER", "INPUT HxW", "DEPTH DxHxW", "GRID XxYxZ",
                           "AXES", "CELL m", "HASH");
  for (const v1::Model& model : server.models()) {
    const v1::Grid& grid = model.grid();
    std::cout << std::format(
        kRow, model.name(), model.encoder().empty() ? "-" : model.encoder(),
        std::format("{}x{}", model.input_height(), model.input_width()),
        std::format("{}x{}x{}", model.depths_size(), model.feature_height(), model.feature_width()),
        std::format("{}x{}x{}", grid.x().cells(), grid.y().cells(), grid.z().cells()),
        grid.axes() == v1::AXES_XY ? "xy" : "yx", grid.x().cell_size(), model.hash().substr(0, 12));
    if (model.outputs_size() > 1) {
      std::cout << "  outputs: " << absl::StrJoin(model.outputs(), ", ") << '\n';
    }
    if (model.has_history()) std::cout << "  history: " << DescribeHistory(model.history()) << '\n';
  }
}

}  // namespace

absl::Status ListModels(const ServerFlags& flags, bool json) {
  BEV_ASSIGN_OR_RETURN(const v1::ListModelsResponse server, Describe(Connect(flags), flags));
  if (json) return PrintJson(server);
  PrintTable(server);
  return absl::OkStatus();
}

}  // namespace bevserve::cli

#include <algorithm>
#include <chrono>
#include <format>
#include <iostream>
#include <map>

#include "absl/strings/ascii.h"
#include "absl/strings/str_join.h"
#include "absl/strings/strip.h"
#include "client/cli/commands.h"
#include "client/cli/drawing/result_picture.h"
#include "client/cli/request.h"
#include "client/cli/write_file.h"
#include "client/cpp/boxes.h"
#include "client/cpp/expand.h"
#include "client/cpp/npy.h"
#include "common/quote.h"
#include "kernels/status_macros.h"

namespace bevserve::cli {
namespace {

std::string Describe(const v1::Tensor& tensor, const v1::Grid& grid) {
  std::string text = std::format(
      "{:<9} [{}] {}", Printable(tensor.name()), absl::StrJoin(tensor.shape(), ", "),
      absl::AsciiStrToLower(absl::StripPrefix(v1::DataType_Name(tensor.dtype()), "DATA_TYPE_")));
  if (tensor.name() != "grid") return text;
  const std::string_view axes = grid.axes() == v1::AXES_XY ? "X,Y" : "Y,X";
  return std::format("{} as [{}], cells of {} x {} m from ({}, {})", text,
                     tensor.layout() == v1::LAYOUT_CHANNELS_LAST ? absl::StrCat(axes, ",Z*C")
                                                                 : absl::StrCat("Z*C,", axes),
                     grid.x().cell_size(), grid.y().cell_size(), grid.x().origin(),
                     grid.y().origin());
}

absl::Status ReportBoxes(const v1::FrameResult& result) {
  BEV_ASSIGN_OR_RETURN(const std::vector<client::DetectedBox> boxes, client::ReadBoxes(result));
  std::map<std::pair<int, std::string>, int> counts;  // in the order of the model's classes
  for (const client::DetectedBox& box : boxes) ++counts[{box.label, box.class_name}];
  for (const auto& [key, count] : counts)
    std::cout << std::format("  {:>9}  {}\n", count, Printable(key.second));
  return absl::OkStatus();
}

absl::Status Report(const v1::FrameResult& result, double call_seconds) {
  for (const v1::Tensor& tensor : result.outputs()) {
    std::cout << Describe(tensor, result.grid()) << '\n';
    if (client::HoldsBoxes(tensor)) BEV_RETURN_IF_ERROR(ReportBoxes(result));
  }
  if (result.has_history()) {
    std::cout << std::format(
        "history   0 of {} earlier frames: a lone frame is sent as the start of a scene, so any "
        "velocities are not measured\n",
        result.history().frames_size());
  }

  int64_t total = 0;
  std::string cameras;
  for (const v1::CameraResult& camera : result.cameras()) {
    total += camera.points_in_grid();
    cameras += std::format("  {:>9}  {}\n", camera.points_in_grid(), Printable(camera.name()));
  }
  std::cout << std::format("points    {} in the grid\n{}", total, cameras);

  std::cout << std::format("time      {:.3f} ms for the call, {:.3f} ms of it in the server\n",
                           1e3 * call_seconds, 1e3 * result.server_seconds());
  for (const v1::StageTiming& timing : result.timings()) {
    const bool cached = timing.stage() == v1::STAGE_PLAN && result.plan_cached();
    std::cout << std::format("  {:>9.3f}  {}{}\n", 1e3 * timing.seconds(),
                             StageName(timing.stage()), cached ? " (cached)" : "");
  }
  for (const v1::Warning& warning : result.warnings()) {
    std::cerr << "warning: " << warning.message() << '\n';
  }
  return absl::OkStatus();
}

absl::Status WriteNpy(const std::string& path, const v1::Tensor& tensor) {
  BEV_ASSIGN_OR_RETURN(const std::string npy, client::FormatNpy(tensor));
  return WriteFile(path, npy);
}

absl::Status WriteEach(const std::string& folder, const v1::FrameResult& result) {
  std::error_code error;
  std::filesystem::create_directories(folder, error);
  if (error) return absl::ErrnoToStatus(error.value(), "cannot make " + Printable(folder));
  for (const v1::Tensor& tensor : result.outputs()) {
    BEV_ASSIGN_OR_RETURN(const std::filesystem::path path, client::NpyPath(folder, tensor.name()));
    BEV_RETURN_IF_ERROR(WriteNpy(path, tensor));
  }
  return absl::OkStatus();
}

}  // namespace

absl::Status Infer(const InferFlags& flags) {
  const std::vector<std::string>& names = flags.frame.outputs;
  const auto grid = static_cast<int>(std::ranges::find(names, "grid") - names.begin());
  if (grid == std::ssize(names) && !flags.out.empty()) {
    return Invalid("--out needs grid among --outputs; --out-dir writes the others");
  }
  const client::Client client = Connect(flags.frame.server);
  BEV_ASSIGN_OR_RETURN(Request request, PrepareRequest(client, flags.frame));
  BEV_ASSIGN_OR_RETURN(request, Shared(request, flags.frame));
  const auto start = std::chrono::steady_clock::now();
  BEV_ASSIGN_OR_RETURN(v1::FrameResult result,
                       client.InferFrame(flags.frame.model, request.frame, request.outputs));
  const std::chrono::duration<double> elapsed = std::chrono::steady_clock::now() - start;
  if (result.outputs_size() != std::ssize(names))
    return absl::InternalError("the reply lacks an output");
  if (request.memory) BEV_RETURN_IF_ERROR(request.memory->Resolve(result));
  BEV_RETURN_IF_ERROR(Report(result, elapsed.count()));
  BEV_RETURN_IF_ERROR(client::Expand(result));
  if (!flags.out.empty()) BEV_RETURN_IF_ERROR(WriteNpy(flags.out, result.outputs(grid)));
  if (!flags.out_dir.empty()) BEV_RETURN_IF_ERROR(WriteEach(flags.out_dir, result));
  if (!flags.png.empty()) {
    BEV_ASSIGN_OR_RETURN(const Canvas picture, DrawResult(result, request, flags));
    BEV_ASSIGN_OR_RETURN(const std::string png, picture.EncodePng());
    BEV_RETURN_IF_ERROR(WriteFile(flags.png, png));
  }
  return absl::OkStatus();
}

}  // namespace bevserve::cli

#include <cerrno>
#include <chrono>
#include <format>
#include <fstream>
#include <iostream>

#include "absl/strings/str_join.h"
#include "client/cli/commands.h"
#include "client/cli/picture.h"
#include "client/cli/request.h"
#include "client/cpp/npy.h"
#include "kernels/quote.h"
#include "kernels/status_macros.h"

namespace bevserve::cli {
namespace {

absl::Status WriteFile(const std::string& path, const std::string& bytes) {
  std::ofstream file(path, std::ios::binary);
  file << bytes;
  file.close();
  return file ? absl::OkStatus() : absl::ErrnoToStatus(errno, "cannot write " + Printable(path));
}

void Report(const v1::FrameResult& result, double call_seconds) {
  const v1::Tensor& tensor = result.outputs(0);
  const v1::Grid& grid = result.grid();
  const std::string_view axes = grid.axes() == v1::AXES_XY ? "X,Y" : "Y,X";
  std::cout << std::format(
      "grid      [{}] {} as [{}], cells of {} x {} m from ({}, {})\n",
      absl::StrJoin(tensor.shape(), ", "), tensor.dtype() == v1::DATA_TYPE_FP16 ? "fp16" : "fp32",
      tensor.layout() == v1::LAYOUT_CHANNELS_LAST ? absl::StrCat(axes, ",Z*C")
                                                  : absl::StrCat("Z*C,", axes),
      grid.x().cell_size(), grid.y().cell_size(), grid.x().origin(), grid.y().origin());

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
}

}  // namespace

absl::Status Infer(const InferFlags& flags) {
  const client::Client client = Connect(flags.frame.server);
  BEV_ASSIGN_OR_RETURN(const Request request, PrepareRequest(client, flags.frame));
  const auto start = std::chrono::steady_clock::now();
  BEV_ASSIGN_OR_RETURN(const v1::FrameResult result,
                       client.InferFrame(flags.frame.model, request.frame, request.output));
  const std::chrono::duration<double> elapsed = std::chrono::steady_clock::now() - start;
  if (result.outputs().empty()) return absl::InternalError("the reply has no grid");
  Report(result, elapsed.count());
  if (!flags.out.empty()) {
    BEV_ASSIGN_OR_RETURN(const std::string npy, client::FormatNpy(result.outputs(0)));
    BEV_RETURN_IF_ERROR(WriteFile(flags.out, npy));
  }
  if (!flags.png.empty()) {
    BEV_ASSIGN_OR_RETURN(const Canvas picture,
                         DrawGrid(result.outputs(0), result.grid(), request.frame.rig()));
    BEV_ASSIGN_OR_RETURN(const std::string png, picture.EncodePng());
    BEV_RETURN_IF_ERROR(WriteFile(flags.png, png));
  }
  return absl::OkStatus();
}

}  // namespace bevserve::cli

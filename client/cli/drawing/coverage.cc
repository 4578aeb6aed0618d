#include "client/cli/drawing/coverage.h"

#include <bit>

#include "client/cli/drawing/grid_picture.h"
#include "client/cpp/tensor.h"
#include "kernels/limits.h"
#include "kernels/status_macros.h"

namespace bevserve::cli {
namespace {

static_assert(kMaxCameras <= 32);

struct Colour {
  std::string_view name;
  std::array<float, 3> rgb;
};

constexpr std::array<Colour, 8> kColours{{{"red", {0.9F, 0.2F, 0.2F}},
                                          {"green", {0.2F, 0.75F, 0.3F}},
                                          {"blue", {0.25F, 0.45F, 1}},
                                          {"yellow", {0.95F, 0.85F, 0.15F}},
                                          {"purple", {0.65F, 0.3F, 0.9F}},
                                          {"orange", {1, 0.55F, 0.1F}},
                                          {"teal", {0.1F, 0.65F, 0.65F}},
                                          {"pink", {1, 0.6F, 0.75F}}}};

int64_t PlaceOf(const Grid& grid, Cell cell) {
  const bool yx = grid.axes == Axes::kYX;
  return int64_t{yx ? cell.row : cell.column} * grid.x.cells + (yx ? cell.column : cell.row);
}

v1::Grid DescribeColours(const Grid& grid) {
  v1::Grid out;
  for (const auto& [axis, message] :
       {std::pair{grid.x, out.mutable_x()}, {grid.y, out.mutable_y()}, {Axis(), out.mutable_z()}}) {
    message->set_origin(axis.low);
    message->set_cell_size(axis.step);
    message->set_cells(axis.cells);
  }
  out.set_axes(v1::AXES_YX);
  out.set_channels(kColourChannels);
  out.set_channel_kind(v1::CHANNEL_KIND_COLOUR);
  return out;
}

}  // namespace

Coverage CoverageOf(const Projection& projection) {
  const auto& [shape, input, grid, depths, cameras] = projection;
  Coverage coverage{std::vector<int64_t>(cameras.size()),
                    std::vector<uint32_t>(grid.cells() / grid.levels())};
  for (int index = 0; index < shape.rays(); ++index) {
    const Ray ray = TraceRay(cameras.data(), shape, input, index);
    const int camera = index / shape.pixels();
    for (const double depth : depths) {
      const Cell cell = CellAt(grid, ray, depth);
      if (!cell.inside()) continue;
      ++coverage.points[camera];
      coverage.seen_by[PlaceOf(grid, cell)] |= 1U << camera;
    }
  }
  return coverage;
}

std::string_view ColourOf(size_t camera) { return kColours[camera % kColours.size()].name; }

absl::StatusOr<Canvas> DrawCoverage(const Coverage& coverage, const Projection& projection,
                                    const v1::Rig& rig) {
  const Grid& grid = projection.grid;
  const int64_t cells = std::ssize(coverage.seen_by);
  std::vector<float> sums(kColourChannels * cells);
  for (int64_t cell = 0; cell < cells; ++cell) {
    for (uint32_t rest = coverage.seen_by[cell]; rest != 0; rest &= rest - 1) {
      const Colour& colour = kColours[std::countr_zero(rest) % kColours.size()];
      for (int c = 0; c < kColourChannels; ++c) sums[c * cells + cell] += c < 3 ? colour.rgb[c] : 1;
    }
  }
  for (const CameraProjection& camera : projection.cameras) {
    const Vec3 at = Translation(camera.camera_to_grid);
    const Cell cell = CellAt(grid, Vec3{at.x, at.y, grid.z.low});
    for (int c = 0; cell.inside() && c < kColourChannels; ++c)
      sums[c * cells + PlaceOf(grid, cell)] = 1;
  }
  const std::array<int64_t, 3> shape{kColourChannels, grid.y.cells, grid.x.cells};
  BEV_ASSIGN_OR_RETURN(const v1::Tensor tensor, client::MakeTensor("grid", shape, sums));
  return DrawGrid(tensor, DescribeColours(grid), rig);
}

}  // namespace bevserve::cli

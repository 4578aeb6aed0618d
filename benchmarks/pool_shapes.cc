#include "benchmarks/pool_shapes.h"

#include <cmath>
#include <numbers>

#include "benchmarks/workload.h"
#include "kernels/status_macros.h"
#include "server/loading/models_file.h"

namespace bevserve::bench {
namespace {

constexpr std::string_view kModels = R"(models:
  - {name: bevdet-r50, preset: bevdet-r50, channels: 80}
  - {name: bevdet-depth, preset: bevdet-depth, channels: 80}
  - {name: bevfusion, preset: bevfusion, channels: 80}
  - {name: pitched, preset: bevfusion, channels: 80}
  - {name: bevdet-hires, preset: bevdet-hires, channels: 80}
  - {name: occupancy, preset: occupancy, channels: 80}
  - name: 16-levels
    preset: bevdet-r50
    channels: 32
    depth: [1, 45, 0.5]
    grid: {x_range: [-40, 40, 0.4], y_range: [-40, 40, 0.4], z_range: [-1, 5.4, 0.4]}
  - name: fisheye
    channels: 80
    input_size: [384, 704]
    stride: 8
    depth: [0.5, 20.5, 0.25]
    grid: {x_range: [-16, 16, 0.2], y_range: [-16, 16, 0.2], z_range: [-1, 3, 4]}
  - {name: bilinear, preset: bevdet-r50, channels: 80, splat: bilinear}
  - {name: surround, preset: surround}
)";

void PitchDown(Rig& rig, double degrees) {
  const double angle = degrees * std::numbers::pi / 180;
  Affine3 turn;  // about the camera's x axis, which points right
  turn.m[1] = {0, std::cos(angle), std::sin(angle), 0};
  turn.m[2] = {0, -std::sin(angle), std::cos(angle), 0};
  for (Camera& camera : rig.cameras) camera.camera_to_ego = camera.camera_to_ego * turn;
}

}  // namespace

absl::StatusOr<std::vector<PoolShape>> LoadPoolShapes(const std::filesystem::path& samples) {
  BEV_ASSIGN_OR_RETURN(const std::vector<Model> models, ParseModels(kModels, {}));
  std::vector<PoolShape> shapes;
  for (const Model& model : models) {
    BEV_ASSIGN_OR_RETURN(Rig rig, LoadRig(samples / (model.name == "fisheye" ? "fisheye-parking"
                                                                             : "bevdet-golden")));
    if (model.name == "pitched") PitchDown(rig, 20);
    BEV_ASSIGN_OR_RETURN(Projection projection, MakeProjection(model.view, rig));
    shapes.push_back({model.name, std::move(projection), model.channels()});
  }
  return shapes;
}

}  // namespace bevserve::bench

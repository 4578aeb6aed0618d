// Pools one point with the kernel library alone, and exits 0 if it lands in the right cell.
#include <array>
#include <iostream>

#include "kernels/cpu/pool.h"
#include "kernels/cuda/pool.h"  // to show that the CUDA headers are complete
#include "kernels/status_macros.h"

namespace {

absl::Status PoolOnePoint() {
  bevserve::ViewTransform view;
  view.input = {1, 1};
  view.depths = {2.5};
  BEV_ASSIGN_OR_RETURN(view.grid, bevserve::MakeGrid({0, 4, 1}, {-1, 1, 2}, {-1, 1, 2}));

  bevserve::Rig rig;
  bevserve::Camera& camera = rig.cameras.emplace_back();
  camera.name = "front";
  camera.size = view.input;
  camera.camera_to_ego.m = {{{0, 0, 1, 0}, {-1, 0, 0, 0}, {0, -1, 0, 0}}};
  BEV_ASSIGN_OR_RETURN(const bevserve::Projection projection, MakeProjection(view, rig));

  bevserve::cpu::ThreadPool threads(1);
  const bevserve::cpu::Plan plan(projection, threads);
  const float depth = 0.5;
  const float feature = 6;
  std::array<float, 4> grid{};
  Pool(plan, {&depth}, {&feature, bevserve::DType::kFloat32, 1}, {grid.data()}, threads);
  return grid == std::array<float, 4>{0, 0, 3, 0} ? absl::OkStatus()
                                                  : absl::InternalError("wrong grid");
}

}  // namespace

int main() {
  const absl::Status status = PoolOnePoint();
  std::cout << status << '\n';
  return status.ok() ? 0 : 1;
}

#include "tests/support/scenes.h"

#include <cmath>
#include <numbers>

#include "kernels/detail/cpu/convert.h"
#include "tests/support/status.h"

namespace bevserve {
namespace {

// Turns axis `from` toward axis `to`.
Affine3 Turn(size_t from, size_t to, double angle) {
  Affine3 turn;
  turn.m[from][from] = turn.m[to][to] = std::cos(angle);
  turn.m[to][from] = std::sin(angle);
  turn.m[from][to] = -std::sin(angle);
  return turn;
}

Lens RandomLens(Random& random) {
  const auto k = [&](double size) { return random.Real(-size, size); };
  switch (random.Int(0, 8)) {
    case 0:
      return Must(MakeLens(LensModel::kPlumbBob, {k(0.3), k(0.1), k(0.01), k(0.01), k(0.02)}));
    case 1:
      return Must(MakeLens(LensModel::kRationalPolynomial,
                           {k(0.5), k(0.2), k(0.01), k(0.01), k(0.05), k(0.5), k(0.2), k(0.05)}));
    case 2:
      return Must(MakeLens(LensModel::kEquidistant, {k(0.05), k(0.03), k(0.02), k(0.01)}));
    case 3:
      return Must(MakeLens(LensModel::kRationalPolynomial,
                           {k(0.3), k(0.1), k(0.01), k(0.01), 0, 0, 0, 0, k(0.01), k(0.002),
                            k(0.01), k(0.002), k(0.05), k(0.05)}));
    case 4:
      return Must(MakeLens(LensModel::kUnified, {1 + k(0.5), k(0.2), k(0.05), k(0.01), k(0.01)}));
    case 5:
      return Must(MakeLens(LensModel::kDoubleSphere, {k(0.3), 0.55 + k(0.1)}));
    case 6:
      return Must(MakeLens(random.Coin() ? LensModel::kRadialPolynomial : LensModel::kFTheta,
                           {1, k(0.1), k(0.1), k(0.02), k(0.005)}));
    default:
      return {};
  }
}

Range RandomRange(Random& random, int cells, double extent) {
  const double step = extent / cells * random.Real(0.7, 1.3);
  const double low = -step * cells * random.Real(0.3, 0.7);
  return {low, low + step * cells, step};
}

}  // namespace

Affine3 Pose(Vec3 position, double yaw, double pitch, double roll) {
  Affine3 optical;
  optical.m = {{{0, 0, 1, 0}, {-1, 0, 0, 0}, {0, -1, 0, 0}}};
  Affine3 pose = Turn(0, 1, yaw) * Turn(2, 0, pitch) * Turn(1, 2, roll) * optical;
  pose.m[0][3] = position.x;
  pose.m[1][3] = position.y;
  pose.m[2][3] = position.z;
  return pose;
}

Rig RandomRig(Random& random, int cameras) {
  Rig rig;
  for (int i = 0; i < cameras; ++i) {
    Camera camera{.name = "camera" + std::to_string(i),
                  .size = {random.Int(200, 900), random.Int(200, 600)},
                  .lens = RandomLens(random)};
    const double focal = camera.size.width * random.Real(0.4, 1.0);
    camera.intrinsics.m = {{{focal, random.Real(-1, 1), camera.size.width * random.Real(0.4, 0.6)},
                            {0, focal * 1.02, camera.size.height * random.Real(0.4, 0.6)}}};
    const Vec3 position{random.Real(-2, 2), random.Real(-1, 1), random.Real(0.5, 2)};
    const Vec3 angles{random.Real(0, 2 * std::numbers::pi), random.Real(-0.2, 0.5),
                      random.Real(-0.3, 0.3)};
    camera.camera_to_ego = Pose(position, angles.x, angles.y, angles.z);
    rig.cameras.push_back(camera);
  }
  if (random.Coin()) {
    rig.ego_to_grid = Turn(0, 1, random.Real(-1, 1));
    for (double& value : rig.ego_to_grid.m[1]) value *= -1.05;
  }
  return rig;
}

ViewTransform RandomView(Random& random) {
  const int stride = random.Int(4, 8);
  ViewTransform view{.input = {stride * random.Int(9, 37), stride * random.Int(5, 14)},
                     .fit = random.Coin() ? Fit::kCover : Fit::kWidth,
                     .stride = stride};
  view.depth_along = random.Int(0, 3) == 0 ? DepthAlong::kRay : DepthAlong::kAxis;
  const double step = random.Real(0.3, 1.0);
  view.depths =
      Must(MakeDepths({1, 25, step}, random.Coin() ? DepthSpacing::kLinear : DepthSpacing::kLog));
  // A coarse grid has cells of thousands of points, and a fine one has many empty cells.
  const int most = random.Coin() ? 7 : 70;
  const Range x = RandomRange(random, random.Int(1, most), 40);
  const Range y = RandomRange(random, random.Int(1, most), 40);
  const Range z = RandomRange(random, random.Int(1, 3), 12);
  const Axes axes = random.Coin() ? Axes::kYX : Axes::kXY;
  view.grid = Must(MakeGrid(x, y, z, axes, random.Coin() ? Rounding::kTruncate : Rounding::kFloor));
  return view;
}

Rig AxisRig(ImageSize input) {
  Camera camera{.name = "front", .size = input, .camera_to_ego = Pose({0.5, 0.4, 1.5})};
  camera.intrinsics.m = {{{500, 0, 0}, {0, 500, 0}}};
  return {.cameras = {camera}};
}

Values::Values(const std::vector<float>& wanted, DType type)
    : dtype(type), bytes(wanted.size() * SizeOf(type), '\0') {
  cpu::FromFloat(wanted.data(), std::ssize(wanted), dtype, bytes.data());
  floats = Widen(bytes, dtype);
}

Values Values::Draw(Random& random, int64_t count, DType type, double low, double high) {
  std::vector<float> values(count);
  for (float& value : values) value = static_cast<float>(random.Real(low, high));
  return {values, type};
}

std::vector<float> Widen(const std::string& bytes, DType dtype) {
  std::vector<float> values(bytes.size() / SizeOf(dtype));
  cpu::ToFloat(bytes.data(), dtype, std::ssize(values), values.data());
  return values;
}

}  // namespace bevserve

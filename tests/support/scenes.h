// Rigs, grids and values for tests, from a seed.
#pragma once

#include <cstdint>
#include <random>
#include <string>
#include <vector>

#include "kernels/geometry/projection.h"
#include "kernels/views.h"

namespace bevserve {

class Random {
 public:
  explicit Random(uint64_t seed) : engine_(seed) {}

  double Real(double low, double high) {
    return std::uniform_real_distribution(low, high)(engine_);
  }
  int Int(int low, int high) { return std::uniform_int_distribution(low, high)(engine_); }
  bool Coin() { return Int(0, 1) == 1; }

 private:
  std::mt19937_64 engine_;
};

// A camera that looks along +x before it is turned by yaw (left), pitch (down) and roll.
Affine3 Pose(Vec3 position, double yaw = 0, double pitch = 0, double roll = 0);

// Irregular poses, mixed sizes and all lens models.
Rig RandomRig(Random& random, int cameras);

// A small frustum, and a grid of any proportions, axes and rounding, with one to three levels.
ViewTransform RandomView(Random& random);

// A level camera at (0.5, 0.4, 1.5) whose first feature pixel lies on its axis, along +x.
Rig AxisRig(ImageSize input);

// An array in a dtype, with the values that it holds after rounding.
struct Values {
  Values(const std::vector<float>& wanted, DType type);
  static Values Draw(Random& random, int64_t count, DType type, double low, double high);

  DType dtype;
  std::string bytes;
  std::vector<float> floats;
};

std::vector<float> Widen(const std::string& bytes, DType dtype);

}  // namespace bevserve

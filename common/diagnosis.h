// Finds the usual mistakes in a calibration, from the numbers alone.
#pragma once

#include <string>
#include <vector>

#include "kernels/geometry/rig.h"

namespace bevserve {

// Of a camera in the ego frame, in degrees.
struct Attitude {
  double heading = 0;  // to the left of forward
  double pitch = 0;    // below the horizon
  double roll = 0;     // clockwise, as the camera sees it
};

Attitude AttitudeOf(const Affine3& camera_to_ego);

struct Finding {
  std::string cause;                 // one word, for programs
  std::vector<std::string> cameras;  // their names
  std::string message;
  bool is_problem = true;  // false for what is unusual, but may be so
};

std::vector<Finding> Diagnose(const Rig& rig);

}  // namespace bevserve

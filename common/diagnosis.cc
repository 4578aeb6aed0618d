#include "common/diagnosis.h"

#include <algorithm>
#include <cmath>
#include <format>
#include <numbers>
#include <optional>

#include "absl/strings/match.h"

namespace bevserve {
namespace {

// Where a calibration stops looking like one of a real vehicle.
struct Plausible {
  static constexpr double kDistance = 30;      // metres from the origin: a road train's length
  static constexpr double kMillimetres = 500;  // below this, centimetres are the likelier unit
  static constexpr double kHeight = 0.5;       // few cameras sit lower
  static constexpr double kRoll = 30;          // degrees
  static constexpr double kPitchUp = 30;
  static constexpr double kSteep = 45;  // down: real for a fisheye, but also what a slip can give
  static constexpr double kLevel = 12;
  // Of the principal point from the centre, as a share of half the side. Lenses sit within a tenth
  // across, but images are often cropped at the top or bottom.
  static constexpr double kOffCentre = 0.13;
  static constexpr double kOffCentreDown = 0.3;
  static constexpr double kSideways = 15;      // degrees from the vehicle's axis
  static constexpr double kCentreLine = 0.05;  // metres: a camera this near it is on neither side
};

// A fixed camera, on a pole or a gantry, stands further from the origin than a vehicle's does.
struct Roadside {
  static constexpr double kDistance = 200;  // metres from the grid's origin
  static constexpr double kLowest = 3;
  static constexpr double kHighest = 15;  // read as centimetres, still below any vehicle's camera
  static constexpr double kPitch = 2;     // degrees down, at least
};

constexpr double kDegrees = 180 / std::numbers::pi;

using Quaternion = std::array<double, 4>;  // w, x, y, z

Quaternion QuaternionOf(const Affine3& pose) {
  const auto& m = pose.m;
  // Each row is the quaternion times four of one of its parts. The largest part divides safely.
  const std::array<Quaternion, 4> rows{{
      {1 + m[0][0] + m[1][1] + m[2][2], m[2][1] - m[1][2], m[0][2] - m[2][0], m[1][0] - m[0][1]},
      {m[2][1] - m[1][2], 1 + m[0][0] - m[1][1] - m[2][2], m[0][1] + m[1][0], m[0][2] + m[2][0]},
      {m[0][2] - m[2][0], m[0][1] + m[1][0], 1 - m[0][0] + m[1][1] - m[2][2], m[1][2] + m[2][1]},
      {m[1][0] - m[0][1], m[0][2] + m[2][0], m[1][2] + m[2][1], 1 - m[0][0] - m[1][1] + m[2][2]},
  }};
  size_t largest = 0;
  for (size_t i = 1; i < 4; ++i) largest = rows[i][i] > rows[largest][largest] ? i : largest;
  Quaternion q = rows[largest];
  for (double& part : q) part /= 2 * std::sqrt(rows[largest][largest]);
  return q;
}

// As if its quaternion's parts were each moved kPlaces to the left.
template <int kPlaces>
Affine3 Reordered(const Affine3& pose) {
  Quaternion q = QuaternionOf(pose);
  std::ranges::rotate(q, q.begin() + kPlaces);
  const auto [w, x, y, z] = q;
  const Vec3 t = Translation(pose);
  return {{{{1 - 2 * (y * y + z * z), 2 * (x * y - w * z), 2 * (x * z + w * y), t.x},
            {2 * (x * y + w * z), 1 - 2 * (x * x + z * z), 2 * (y * z - w * x), t.y},
            {2 * (x * z - w * y), 2 * (y * z + w * x), 1 - 2 * (x * x + y * y), t.z}}}};
}

struct Slip {
  const char* cause;
  const char* message;
  Affine3 (*undo)(const Affine3&);
};

constexpr std::array<Slip, 4> kSlips{{
    {"inverted", "camera_to_ego looks inverted: it is ego_to_camera, so give its inverse",
     [](const Affine3& pose) { return Inverse(pose).value_or(pose); }},
    {"quaternion", "the rotation looks made from a w,x,y,z quaternion that was read as x,y,z,w",
     Reordered<1>},
    {"quaternion", "the rotation looks made from an x,y,z,w quaternion that was read as w,x,y,z",
     Reordered<3>},
    {"axes",
     "the camera's axes look like x forward, y left and z up; give the optical frame's pose, with "
     "x right, y down and z forward",
     [](const Affine3& pose) {
       return pose * Affine3{{{{0, 0, 1, 0}, {-1, 0, 0, 0}, {0, -1, 0, 0}}}};
     }},
}};

// Roll means nothing for a camera that looks straight down, so it fades toward there.
double Tilt(const Attitude& a) { return std::abs(a.roll) * std::min(1.0, (90 - a.pitch) / 20); }

bool IsOdd(const Affine3& pose) {
  const Attitude a = AttitudeOf(pose);
  return Tilt(a) > Plausible::kRoll || -a.pitch > Plausible::kPitchUp;
}

// How unlike a real mount a pose is: upright, near level, above the ground, and facing away from
// the vehicle's side. It only ranks explanations.
double Strain(const Affine3& pose) {
  const Attitude a = AttitudeOf(pose);
  const Vec3 at = Translation(pose);
  return Tilt(a) / 10 + std::max(-a.pitch / 10, a.pitch / 60) +
         2 * std::max(0.0, Plausible::kHeight - at.z) + 4 * std::max(0.0, -at.y * pose.m[1][2]);
}

// A swapped quaternion turns heading into pitch, so a left camera looks ahead and steeply down.
bool IsSideCameraInDisguise(const Affine3& pose, const Affine3& mended) {
  const Attitude was = AttitudeOf(pose);
  const Attitude now = AttitudeOf(mended);
  return was.pitch > Plausible::kSteep && std::abs(now.pitch) + Tilt(now) < Plausible::kLevel &&
         Translation(mended).y * mended.m[1][2] > 0.1;
}

// Inverting a right camera's pose leaves it upright, but under the road.
bool IsBuried(const Affine3& pose, const Affine3& mended) {
  return Translation(pose).z < 0 && Translation(mended).z > Plausible::kHeight;
}

// The slip that best explains one pose, or null.
const Slip* Explain(const Affine3& pose) {
  const Slip* best = nullptr;
  for (const Slip& slip : kSlips) {
    const Affine3 mended = slip.undo(pose);
    const bool suspect =
        IsOdd(pose) || IsSideCameraInDisguise(pose, mended) || IsBuried(pose, mended);
    if (!suspect || IsOdd(mended)) continue;
    if (best == nullptr || Strain(mended) < Strain(best->undo(pose))) best = &slip;
  }
  return best;
}

// The slip that explains the whole rig at least as well as any do camera by camera, or null. It
// catches the cameras that a slip leaves looking right, as it does a front camera's quaternion.
const Slip* ExplainAll(const std::vector<Camera>& cameras) {
  double least = 0.5 * static_cast<double>(cameras.size());  // one cause is likelier than several
  bool suspect = false;
  for (const Camera& camera : cameras) {
    const Slip* slip = Explain(camera.camera_to_ego);
    suspect |= slip != nullptr;
    least += Strain(slip == nullptr ? camera.camera_to_ego : slip->undo(camera.camera_to_ego));
  }
  const Slip* best = nullptr;
  for (const Slip& slip : kSlips) {
    double strain = 0;
    for (const Camera& camera : cameras) {
      const Affine3 mended = slip.undo(camera.camera_to_ego);
      strain += IsOdd(mended) ? INFINITY : Strain(mended);
    }
    if (!suspect || strain >= least) continue;
    least = strain;
    best = &slip;
  }
  return best;
}

// Joins findings that say the same of several cameras.
void Add(std::vector<Finding>& findings, Finding finding) {
  const auto same = std::ranges::find(findings, finding.message, &Finding::message);
  if (same == findings.end()) return findings.push_back(std::move(finding));
  same->cameras.push_back(finding.cameras.front());
}

double DistanceOf(const Affine3& pose) {
  const Vec3 at = Translation(pose);
  return std::hypot(at.x, at.y, at.z);
}

// For a camera that stands beside a road, its pose in the grid's frame. Either ego_to_grid brings
// it in from a road's or a map's coordinates, or it looks down from a pole.
std::optional<Affine3> RoadsidePose(const Camera& camera, const Affine3& ego_to_grid) {
  const double given = DistanceOf(camera.camera_to_ego);
  if (given <= Plausible::kDistance || !IsRotation(ego_to_grid)) return std::nullopt;
  const Affine3 pose = ego_to_grid * camera.camera_to_ego;
  const double height = Translation(pose).z;
  const bool is_on_pole = height >= Roadside::kLowest && height <= Roadside::kHighest &&
                          AttitudeOf(pose).pitch >= Roadside::kPitch;
  const double distance = DistanceOf(pose);
  if (distance <= Roadside::kDistance && (is_on_pole || distance < given / 2)) return pose;
  return std::nullopt;
}

// 1 or -1 if a camera's name has just `positive` or just `negative`, and else 0.
int SignInName(const Camera& camera, std::initializer_list<std::string_view> positive,
               std::initializer_list<std::string_view> negative) {
  const auto has = [&](std::initializer_list<std::string_view> words) {
    return std::ranges::any_of(words, [&](std::string_view word) {
      return absl::StrContainsIgnoreCase(camera.name, word);
    });
  };
  return static_cast<int>(has(positive)) - static_cast<int>(has(negative));
}

// A left-handed world, such as CARLA's, has y to the right. Its numbers make a sound rig that is
// the real one's mirror image, so only the cameras' names can tell.
void CheckSides(const std::vector<Camera>& cameras, std::vector<Finding>& findings) {
  Finding mirrored{
      "mirrored",
      {},
      "each camera named left looks right, and the reverse. y must point left, so if "
      "the poses are left-handed, as CARLA's are, change the signs of y, pitch and yaw"};
  for (const Camera& camera : cameras) {
    const double heading = AttitudeOf(camera.camera_to_ego).heading / kDegrees;
    const int side = SignInName(camera, {"left"}, {"right"});
    const int end = SignInName(camera, {"front"}, {"back", "rear"});
    // The ego frame does not have x forward, as a lidar's may not.
    if (side == 0 && end != 0 && end * std::cos(heading) < 0.5) return;
    if (side == 0 || std::abs(std::sin(heading)) < std::sin(Plausible::kSideways / kDegrees))
      continue;
    if (side * std::sin(heading) > 0 ||
        side * Translation(camera.camera_to_ego).y > Plausible::kCentreLine)
      return;
    mirrored.cameras.push_back(camera.name);
  }
  if (!mirrored.cameras.empty()) findings.push_back(std::move(mirrored));
}

// Leaves the camera in metres, so that other slips can still be told.
void CheckUnits(Camera& camera, std::vector<Finding>& findings) {
  const double distance = DistanceOf(camera.camera_to_ego);
  if (distance <= Plausible::kDistance) return;
  const bool millimetres = distance >= Plausible::kMillimetres;
  Add(findings, {millimetres ? "millimetres" : "centimetres",
                 {camera.name},
                 millimetres ? "the position looks like millimetres, or like a place on a map; "
                               "give metres from the vehicle's origin, or an ego_to_grid that "
                               "puts the grid near the camera"
                             : "the position looks like centimetres or millimetres; give metres"});
  for (auto& row : camera.camera_to_ego.m) row[3] /= millimetres ? 1000 : 100;
}

void CheckIntrinsics(const Camera& camera, std::vector<Finding>& findings) {
  if (camera.image_to_input) return;  // then the size plays no part in the geometry
  const auto [width, height] = camera.size;
  const double x = camera.intrinsics.m[0][2];
  const double y = camera.intrinsics.m[1][2];
  const double across = 2 * x / width - 1;
  const double down = 2 * y / height - 1;
  // Resizing an image moves its centre the same way along both sides. A crop seldom does.
  if (across * down > 0 && std::min(std::abs(across), std::abs(down)) > Plausible::kOffCentre) {
    Add(findings,
        {"resolution",
         {camera.name},
         std::format(
             "the intrinsics look made for another resolution: their principal point is the centre "
             "of {:.0f}x{:.0f}, not of {}x{}; scale them to the image, unless it is a crop",
             2 * x, 2 * y, width, height)});
  } else if (std::abs(across) > Plausible::kOffCentre ||
             std::abs(down) > Plausible::kOffCentreDown) {
    Add(findings,
        {"crop",
         {camera.name},
         std::format("the image looks cropped: its principal point is ({:.0f}, {:.0f}) in {}x{}; "
                     "if it was stretched instead, scale the intrinsics to match",
                     x, y, width, height),
         /*is_problem=*/false});
  }
}

}  // namespace

Attitude AttitudeOf(const Affine3& camera_to_ego) {
  const auto& m = camera_to_ego.m;
  return {kDegrees * std::atan2(m[1][2], m[0][2]),
          kDegrees * std::atan2(-m[2][2], std::hypot(m[0][2], m[1][2])),
          kDegrees * std::atan2(-m[2][0], -m[2][1])};
}

std::vector<Finding> Diagnose(const Rig& rig) {
  std::vector<Finding> findings;
  std::vector<Camera> rigid;
  bool is_vehicle = true;
  for (Camera camera : rig.cameras) {
    if (const std::optional<Affine3> pose = RoadsidePose(camera, rig.ego_to_grid)) {
      camera.camera_to_ego = *pose;
      is_vehicle = false;
    } else {
      CheckUnits(camera, findings);
    }
    CheckIntrinsics(camera, findings);
    if (IsRotation(camera.camera_to_ego)) {
      rigid.push_back(std::move(camera));
    } else {
      Add(findings, {"rotation",
                     {camera.name},
                     "camera_to_ego scales, shears or mirrors; is one axis flipped?"});
    }
  }
  const Slip* common = ExplainAll(rigid);
  for (const Camera& camera : rigid) {
    if (const Slip* slip = common == nullptr ? Explain(camera.camera_to_ego) : common) {
      Add(findings, {slip->cause, {camera.name}, slip->message});
    } else if (IsOdd(camera.camera_to_ego)) {
      Add(findings, {"attitude",
                     {camera.name},
                     "it is rolled or looks upward; unless it is mounted so, check that the ego "
                     "frame has x forward and z up",
                     /*is_problem=*/false});
    } else if (Translation(camera.camera_to_ego).z < 0) {
      Add(findings, {"underground",
                     {camera.name},
                     "it is below z = 0; unless the ego frame's origin is above the ground, check "
                     "that no link of its pose, such as a sensor kit's, was left out",
                     /*is_problem=*/false});
    }
  }
  // Any other slip can also turn a camera to the wrong side.
  if (is_vehicle && std::ranges::none_of(findings, &Finding::is_problem))
    CheckSides(rigid, findings);
  return findings;
}

}  // namespace bevserve

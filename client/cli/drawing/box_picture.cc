#include "client/cli/drawing/box_picture.h"

#include <cmath>
#include <optional>
#include <vector>

#include "client/cli/drawing/legend.h"
#include "kernels/geometry/lens.h"

namespace bevserve::cli {
namespace {

// A point of a box, from -1 to 1 along its length, width and height.
using BoxPoint = std::array<double, 3>;

struct Edge {
  BoxPoint from;
  BoxPoint to;
};

constexpr std::array<Edge, 5> kFootprint{{{{1, 1, 0}, {1, -1, 0}},
                                          {{1, -1, 0}, {-1, -1, 0}},
                                          {{-1, -1, 0}, {-1, 1, 0}},
                                          {{-1, 1, 0}, {1, 1, 0}},
                                          {{0, 0, 0}, {1, 0, 0}}}};
constexpr std::array<Edge, 2> kFrontCross{{{{1, 1, 1}, {1, -1, -1}}, {{1, 1, -1}, {1, -1, 1}}}};

// An edge is drawn in straight pieces that each span at most this many radians of the view.
constexpr double kPieceAngle = 0.004;
// A ray that is nearer than this cosine to the image plane is treated as behind the camera.
constexpr double kLeastForward = 0.01;

Vec3 Locate(const client::DetectedBox& box, const BoxPoint& point) {
  Vec3 at = box.centre;
  for (size_t i = 0; i < point.size(); ++i) {
    const double reach = point[i] * box.size[i] / 2;
    at = {at.x + reach * box.axes[i].x, at.y + reach * box.axes[i].y, at.z + reach * box.axes[i].z};
  }
  return at;
}

std::vector<Edge> TwelveEdges() {
  std::vector<Edge> edges;
  for (const double a : {-1, 1}) {
    for (const double b : {-1, 1}) {
      edges.push_back({{-1, a, b}, {1, a, b}});
      edges.push_back({{a, -1, b}, {a, 1, b}});
      edges.push_back({{a, b, -1}, {a, b, 1}});
    }
  }
  return edges;
}

Vec3 Normalised(Vec3 v) {
  const double length = std::hypot(v.x, v.y, v.z);
  return {v.x / length, v.y / length, v.z / length};
}

// Where a lens shows a unit ray, if it does.
std::optional<Vec2> SeenAt(const Lens& lens, Vec3 ray) {
  if (IsPerspective(lens.model) && !(ray.z > kLeastForward)) return std::nullopt;
  const Vec2 seen = Project(lens, ray);
  return std::isnan(seen.x) ? std::nullopt : std::optional(seen);
}

// Draws the part of a segment, in the camera's frame, that the lens sees. It steps by angle rather
// than by length, so an edge that passes close by the camera is as smooth as a far one.
void DrawThroughLens(Vec3 from, Vec3 to, const Lens& lens, const Affine2& to_canvas, int thickness,
                     Rgb colour, Canvas& canvas) {
  const Vec3 a = Normalised(from);
  const Vec3 b = Normalised(to);
  const double angle = std::acos(a.x * b.x + a.y * b.y + a.z * b.z);
  if (!(angle > 0)) return;  // it is seen end on, or ends at the camera
  const auto pieces = static_cast<int>(std::ceil(angle / kPieceAngle));
  std::optional<Vec2> last;
  for (int i = 0; i <= pieces; ++i) {
    const double of_a = std::sin(angle * (pieces - i) / pieces);
    const double of_b = std::sin(angle * i / pieces);
    const std::optional<Vec2> seen = SeenAt(
        lens,
        Normalised({of_a * a.x + of_b * b.x, of_a * a.y + of_b * b.y, of_a * a.z + of_b * b.z}));
    if (last && seen)
      canvas.Line(Apply(to_canvas, *last), Apply(to_canvas, *seen), thickness, colour);
    last = seen;
  }
}

}  // namespace

void DrawBoxesFromAbove(std::span<const client::DetectedBox> boxes, const TopView& view,
                        Canvas& canvas) {
  // Drawn apart, so that no box runs into the strip below the cells.
  Canvas ground(canvas.width(), view.height(), kBackground);
  ground.Paste(0, 0, canvas);
  for (const client::DetectedBox& box : boxes) {
    for (const Edge& edge : kFootprint) {
      ground.Line(view.PixelOf(Locate(box, edge.from)), view.PixelOf(Locate(box, edge.to)),
                  /*thickness=*/2, ColourOfClass(box.label));
    }
  }
  canvas.Paste(0, 0, ground);
}

void DrawBoxesOnImage(std::span<const client::DetectedBox> boxes, const Camera& camera,
                      const Affine3& ego_to_grid, const Affine2& image_to_canvas, Canvas& canvas) {
  const std::optional<Affine3> grid_to_camera = Inverse(ego_to_grid * camera.camera_to_ego);
  if (!grid_to_camera) return;
  const Affine2 to_canvas = image_to_canvas * camera.intrinsics;
  const std::vector<Edge> edges = TwelveEdges();
  for (const client::DetectedBox& box : boxes) {
    const auto draw = [&](const Edge& edge, int thickness) {
      DrawThroughLens(Apply(*grid_to_camera, Locate(box, edge.from)),
                      Apply(*grid_to_camera, Locate(box, edge.to)), camera.lens, to_canvas,
                      thickness, ColourOfClass(box.label), canvas);
    };
    for (const Edge& edge : edges) draw(edge, /*thickness=*/2);
    for (const Edge& edge : kFrontCross) draw(edge, /*thickness=*/1);
  }
}

}  // namespace bevserve::cli

#include <cmath>
#include <limits>
#include <numbers>

#include "common/quote.h"
#include "kernels/geometry/projection.h"
#include "tests/support/scenes.h"
#include "tests/support/status.h"

namespace bevserve {
namespace {

constexpr Range kUnit{0, 1, 1};
constexpr double kNaN = std::numeric_limits<double>::quiet_NaN();

TEST(GridTest, CountsCellsDespiteRounding) {
  EXPECT_EQ(Must(MakeGrid({-14.4, 36.8, 0.4}, kUnit, kUnit)).x.cells, 128);
  EXPECT_EQ(Must(MakeGrid(kUnit, kUnit, {-1, 5.4, 0.8})).z.cells, 8);
}

TEST(GridTest, RefusesABadRangeByAxis) {
  EXPECT_THAT(MakeGrid({-14.4, 36.8, 0.399}, kUnit, kUnit), IsRefused("x_range"));
  EXPECT_THAT(MakeGrid(kUnit, {1, 0, -1}, kUnit), IsRefused("y_range"));
  EXPECT_THAT(MakeGrid(kUnit, kUnit, {0, kNaN, 1}), IsRefused("z_range"));
  EXPECT_THAT(MakeGrid({0, 1e12, 1}, kUnit, kUnit), IsRefused("the limit is"));
  EXPECT_THAT(MakeGrid({0, 3e4, 1}, {0, 3e4, 1}, {0, 3e4, 1}), IsRefused("the limit is"));
}

TEST(GridTest, TruncationMakesCellZeroTwiceAsWide) {
  Grid grid = Must(MakeGrid({0, 4, 1}, kUnit, kUnit));
  EXPECT_TRUE(CellAt(grid, Vec3{-0.99, 0.5, 0.5}).inside());
  EXPECT_FALSE(CellAt(grid, Vec3{-1, 0.5, 0.5}).inside());
  EXPECT_EQ(CellAt(grid, Vec3{3.99, 0.5, 0.5}).column, 3);
  EXPECT_FALSE(CellAt(grid, Vec3{4, 0.5, 0.5}).inside());
  EXPECT_FALSE(CellAt(grid, Vec3{kNaN, 0.5, 0.5}).inside());
  grid.rounding = Rounding::kFloor;
  EXPECT_FALSE(CellAt(grid, Vec3{-0.01, 0.5, 0.5}).inside());
}

TEST(TransformTest, InverseUndoesAndRefusesSingularMaps) {
  Affine3 map = Pose({4e5, 5e6, 30}, 0.3, 0.2, 0.1);
  const Vec3 back = Apply(Inverse(map).value_or(Affine3()), Apply(map, {1, 2, 3}));
  EXPECT_NEAR(std::hypot(back.x - 1, back.y - 2, back.z - 3), 0, 1e-8);
  EXPECT_TRUE(IsRotation(map));
  for (double& value : map.m[0]) value = -value;
  EXPECT_FALSE(IsRotation(map));
  map.m[0] = map.m[1];
  EXPECT_FALSE(Inverse(map).has_value());
}

Vec3 RayOf(const Lens& lens, Vec2 seen) { return PointAtUnitDepth(lens, DepthAlong::kAxis, seen); }

TEST(LensTest, UndoesOpenCvsRationalModel) {
  const std::vector<double> k{0.4, -0.1, 0.004, -0.003, 0.02, 0.7, 0.05, 0.01};
  const Lens lens = Must(MakeLens(LensModel::kRationalPolynomial, k));
  for (const auto& [x, y] : {Vec2{0, 0}, {0.3, -0.2}, {-0.9, 0.6}}) {
    const double s = x * x + y * y;
    const double gain =
        (1 + s * (k[0] + s * (k[1] + s * k[4]))) / (1 + s * (k[5] + s * (k[6] + s * k[7])));
    const Vec3 ray = RayOf(lens, {x * gain + 2 * k[2] * x * y + k[3] * (s + 2 * x * x),
                                  y * gain + 2 * k[3] * x * y + k[2] * (s + 2 * y * y)});
    EXPECT_NEAR(std::hypot(ray.x - x, ray.y - y), 0, 1e-10);
  }
}

TEST(LensTest, UndoesAFisheyeUpTo89Degrees) {
  const Lens lens = Must(MakeLens(LensModel::kEquidistant, {-0.04, 0.02, 0, 0}));
  const auto seen = [](double a) {
    return Vec2{a * (1 - 0.04 * a * a + 0.02 * std::pow(a, 4)), 0};
  };
  for (const double angle : {0.01, 0.8, 1.55}) {
    EXPECT_NEAR(RayOf(lens, seen(angle)).x / std::tan(angle), 1, 1e-11);
  }
  EXPECT_TRUE(std::isnan(RayOf(lens, seen(1.56)).x));
}

TEST(LensTest, HasNoRayPastTheFold) {
  // r - r^3 / 3 peaks at 2/3, where r is 1.
  const Lens lens = Must(MakeLens(LensModel::kPlumbBob, {-1.0 / 3, 0, 0, 0}));
  EXPECT_NEAR(RayOf(lens, {0.666, 0}).x, 0.974, 1e-3);
  EXPECT_TRUE(std::isnan(RayOf(lens, {0.667, 0}).x));
}

double DegreesOffAxis(Vec3 ray) {
  return std::atan2(std::hypot(ray.x, ray.y), ray.z) * 180 / std::numbers::pi;
}

TEST(LensTest, BridgesAPoleThatAZeroCancels) {
  // A time-of-flight camera's own calibration. The angle is OpenCV's.
  const Lens lens = Must(MakeLens(
      LensModel::kRationalPolynomial,
      {-4.0933966636657715, 9.190781593322754, 0.0012543922057375312, -0.0010304413735866547,
       -8.917245864868164, -4.187956809997559, 9.556831359863281, -9.303533554077148}));
  const Vec2 corner{-123.862076 / 196.787674, (249 - 127.050232) / 196.787674};
  EXPECT_NEAR(DegreesOffAxis(Unproject(lens, corner)), 42.45, 0.01);
  double last = 0;
  for (int step = 1; step < 900; ++step) {
    const double slope = RayOf(lens, {step / 1000.0, 0}).x;
    EXPECT_NEAR(slope - std::exchange(last, slope), 0.0012, 0.0008) << step;
  }
}

TEST(LensTest, EndsAtAPoleThatNothingCancels) {
  // r / (1 - r^2) shows only the rays with r below 1.
  const Lens lens = Must(MakeLens(LensModel::kRationalPolynomial, {0, 0, 0, 0, 0, -1, 0, 0}));
  EXPECT_NEAR(Project(lens, {0.5, 0, 1}).x, 2.0 / 3, 1e-12);
  EXPECT_TRUE(std::isnan(Project(lens, {1.1, 0, 1}).x));
}

TEST(LensTest, EachFisheyeSeesPast90Degrees) {
  const double angle = 2 * std::numbers::pi / 3;
  const double stereographic = std::tan(angle / 2);
  const double curved = angle + 0.1 * angle * angle;
  for (const auto& [lens, radius] : {
           std::pair{MakeLens(LensModel::kEquidistant, {0, 0, 0, 0}), angle},
           {MakeLens(LensModel::kUnified, {1}), stereographic},
           {MakeLens(LensModel::kDoubleSphere, {0, 0.5}), 2 * stereographic},
           {MakeLens(LensModel::kRadialPolynomial, {1, 0.1}), curved},
           {MakeLens(LensModel::kFTheta, {angle / 8, 3 * angle / 16}), 2.0},
       }) {
    const Vec3 point = PointAtUnitDepth(Must(lens), DepthAlong::kRay, {0, -radius});
    EXPECT_THAT(point, testing::FieldsAre(0, testing::DoubleNear(-std::sin(angle), 1e-12),
                                          testing::DoubleNear(-0.5, 1e-12)));
    EXPECT_NEAR(Project(Must(lens), point).y, -radius, 1e-12);
    EXPECT_TRUE(std::isnan(RayOf(Must(lens), {0, -radius}).x));
  }
}

TEST(LensTest, ProjectUndoesUnproject) {
  Random random(5);
  int rays = 0;
  for (int i = 0; i < 500; ++i) {
    const Lens lens = RandomRig(random, 1).cameras[0].lens;
    const Vec2 seen{random.Real(-0.5, 0.5), random.Real(-0.4, 0.4)};
    const Vec3 ray = Unproject(lens, seen);
    if (std::isnan(DegreesOffAxis(ray))) continue;
    ++rays;
    const Vec2 again = Project(lens, {3 * ray.x, 3 * ray.y, 3 * ray.z});
    EXPECT_LT(std::hypot(again.x - seen.x, again.y - seen.y), 1e-6) << i;
  }
  EXPECT_GT(rays, 480);
}

TEST(LensTest, ShowsNothingOutsideItsImageCircle) {
  // With xi = 2 the circle's radius is 1 / sqrt(3), and with alpha = 1 it is 1.
  const Lens unified = Must(MakeLens(LensModel::kUnified, {2}));
  EXPECT_NEAR(DegreesOffAxis(Unproject(unified, {0.57735, 0})), 120, 0.1);
  EXPECT_TRUE(std::isnan(DegreesOffAxis(Unproject(unified, {0.578, 0}))));
  EXPECT_TRUE(std::isnan(Project(unified, {1, 0, -1}).x));
  const Lens spheres = Must(MakeLens(LensModel::kDoubleSphere, {0, 1}));
  EXPECT_TRUE(std::isnan(DegreesOffAxis(Unproject(spheres, {1.001, 0}))));
  EXPECT_TRUE(std::isnan(Project(spheres, {1, 0, -0.01}).x));
}

TEST(LensTest, RefusesBadCoefficients) {
  EXPECT_THAT(MakeLens(LensModel::kUnified, {-0.2, 0, 0, 0, 1.5}), IsRefused("xi comes first"));
  EXPECT_THAT(MakeLens(LensModel::kDoubleSphere, {0.6, -0.2}), IsRefused("alpha from 0 to 1"));
  EXPECT_THAT(MakeLens(LensModel::kFTheta, {0, 0.001}), IsRefused("constant term"));
  EXPECT_THAT(MakeLens(LensModel::kEquidistant, {0, 0, 0, 0, 0}), IsRefused("got 5 values"));
  EXPECT_THAT(MakeLens(LensModel::kPlumbBob, {0, kNaN, 0, 0}), IsRefused("value 1"));
}

TEST(ViewTransformTest, MakesLinearAndLogDepths) {
  EXPECT_EQ(Must(MakeDepths({1, 60, 0.5})).size(), 118);
  EXPECT_THAT(Must(MakeDepths({1, 10, 3}, DepthSpacing::kLog)),
              testing::ElementsAre(1, testing::DoubleEq(3), 9));
  EXPECT_THAT(MakeDepths({0, 10, 1}, DepthSpacing::kLog), IsRefused("log spacing"));
}

TEST(ViewTransformTest, CropsAsBevdetAndBevfusionDo) {
  const Camera camera{.size = {1600, 900}};
  ViewTransform view{.input = {704, 256}, .fit = Fit::kWidth};
  EXPECT_THAT(PreprocessingFor(view, camera).crop,
              testing::FieldsAre(ImageSize{704, 396}, 0, 140, ResizeFilter::kBicubic));
  view.resize_scale = 0.48;
  view.resize_filter = ResizeFilter::kBilinear;
  EXPECT_THAT(PreprocessingFor(view, camera).crop,
              testing::FieldsAre(ImageSize{768, 432}, 32, 176, ResizeFilter::kBilinear));
}

TEST(ProjectionTest, TheKeyFollowsTheLastBitAndIgnoresNames) {
  Random random(1);
  ViewTransform view = RandomView(random);
  Rig rig = RandomRig(random, 3);
  const auto key = [&] { return ExactKey(Must(MakeProjection(view, rig))); };
  rig.ego_to_grid = {};
  std::string last = key();
  rig.cameras[0].name = "renamed";
  EXPECT_EQ(key(), last);
  for (double* value :
       {&rig.cameras[2].camera_to_ego.m[1][3], &rig.cameras[1].lens.p1, &rig.cameras[1].lens.xi,
        &rig.cameras[1].lens.alpha, &rig.cameras[1].lens.thin_prism[3],
        &rig.cameras[1].lens.tilt.sin_x, &rig.cameras[1].lens.tilt.sin_y,
        &rig.cameras[1].lens.polynomial.terms[6], &view.depths.back(), &view.grid.z.low}) {
    *value = std::nextafter(*value, 1e9);
    EXPECT_NE(key(), std::exchange(last, key()));
  }
  view.depth_along = view.depth_along == DepthAlong::kRay ? DepthAlong::kAxis : DepthAlong::kRay;
  EXPECT_NE(key(), last);
}

TEST(ProjectionTest, RefusesTooManyPointsWithoutOverflow) {
  Random random(2);
  ViewTransform view{.input = {8192, 8192}, .depths = {1, 2}};
  EXPECT_THAT(MakeProjection(view, RandomRig(random, 32)), IsRefused("4294967296 frustum points"));
}

TEST(QuoteTest, KeepsTextAndEscapesTheRest) {
  EXPECT_EQ(Quote("cam\xC3\xA9ra\n\x1B\xFF\""), "\"cam\xC3\xA9ra\\n\\033\\377\\\"\"");
  EXPECT_EQ(Printable("\xED\xA0\x80"), "\\355\\240\\200");  // a surrogate
  EXPECT_LT(Printable(std::string(5000, 'x')).size(), 300);
}

}  // namespace
}  // namespace bevserve

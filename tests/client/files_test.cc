// The client's parts that need no server: boxes, and malformed files. tests/e2e covers the
// well-formed variants, as NumPy and Python write them.
#include <array>
#include <numbers>

#include "client/cpp/boxes.h"
#include "client/cpp/npy.h"
#include "client/cpp/tensor.h"
#include "common/rig_json.h"
#include "tests/support/status.h"

namespace bevserve::client {
namespace {

std::string Npy(const std::string& header, size_t data_bytes) {
  return std::string("\x93NUMPY\x01\0", 8) + static_cast<char>(header.size()) + '\0' + header +
         std::string(data_bytes, '\0');
}

TEST(NpyTest, ReadsWhatItWritesAndNoPartOfIt) {
  const std::array values{1.0F, -2.5F, 3.0F};
  const std::string file =
      Must(FormatNpy(Must(MakeTensor("a", std::array<int64_t, 1>{3}, values, v1::DATA_TYPE_FP16))));
  EXPECT_THAT(Must(ParseNpy(file)),
              testing::FieldsAre(testing::ElementsAre(3), testing::ElementsAreArray(values), true));
  for (size_t size = 0; size < file.size(); ++size)
    EXPECT_FALSE(ParseNpy(file.substr(0, size)).ok());
}

TEST(NpyTest, SaysWhyItCannotRead) {
  const auto header = [](const std::string& type, const std::string& shape) {
    return "{'descr': '" + type + "', 'fortran_order': False, 'shape': (" + shape + "), }";
  };
  EXPECT_THAT(ParseNpy(Npy(header("<i4", "2,"), 8)), IsRefused("dtype is \"<i4\""));
  EXPECT_THAT(ParseNpy(Npy(header("<f4", "2,"), 7)), IsRefused("7 bytes of data"));
  EXPECT_THAT(ParseNpy(Npy(header("<f4", "-2, -1"), 8)), IsRefused("not possible"));
  EXPECT_THAT(ParseNpy(Npy(header("<f4", "4294967296, 4294967296"), 0)), IsRefused("not possible"));
  EXPECT_THAT(ParseNpy(Npy("{'descr':", 8)), IsRefused("dtype"));
  EXPECT_THAT(ParseNpy("PK\x03\x04"), IsRefused("numpy.save"));
}

TEST(TensorTest, RefusesWhatWouldNotSurvive) {
  constexpr std::array<int64_t, 1> kOne{1};
  EXPECT_THAT(MakeTensor("a", kOne, std::array{7e4F}, v1::DATA_TYPE_FP16), IsRefused("too large"));
  EXPECT_THAT(MakeTensor("a", kOne, std::array{1.0F, 2.0F}), IsRefused("do not fill"));
}

absl::StatusOr<v1::Rig> CameraWith(const std::string& members) {
  return ParseRigJson(
      R"({"cameras": [{"name": "NaN \" cam", "width": 4, "height": 3, "intrinsics": [1], )" +
      members + "}]}");
}

TEST(RigFileTest, PassesPythonsNonFiniteNumbersOn) {
  const v1::Camera camera = Must(CameraWith(R"("camera_to_ego": [NaN, -Infinity])")).cameras(0);
  EXPECT_EQ(camera.name(), "NaN \" cam");
  EXPECT_THAT(camera.camera_to_ego(), testing::ElementsAre(testing::IsNan(), -INFINITY));
}

TEST(RigFileTest, AnErrorNamesTheCameraAndTheKey) {
  EXPECT_THAT(CameraWith(R"("camera_to_eg0": [])"),
              IsRefused("cam): unknown key \"camera_to_eg0\""));
  EXPECT_THAT(CameraWith(R"("distortion": null)"), IsRefused("camera_to_ego is missing"));
  EXPECT_THAT(CameraWith(R"("Width": 5)"), IsRefused("\"width\" is given twice"));
  EXPECT_THAT(CameraWith(R"("camera_to_ego": [[1, 2, 3]])"),
              IsRefused("a row has 3 values, not 4"));
  EXPECT_THAT(CameraWith(R"("camera_to_ego": ["1,5"])"), IsRefused("camera_to_ego: got \"1,5\""));
  EXPECT_THAT(
      CameraWith(R"("camera_to_ego": [], "distortion": {"model": "fish", "coefficients": []})"),
      IsRefused("distortion: model: got \"fish\""));
  EXPECT_THAT(ParseRigJson("{\"cameras\": [\n}"), IsRefused("line 2"));
  EXPECT_THAT(ParseRigJson(std::string("\xFF\xFE{\0}\0", 6)), IsRefused("UTF-16"));
}

// `rows` has 11 values for each box.
v1::FrameResult ResultWithBoxes(const std::vector<float>& rows) {
  v1::FrameResult result;
  v1::Tensor& boxes = *result.add_outputs();
  boxes = Must(MakeTensor("boxes", std::array<int64_t, 2>{std::ssize(rows) / 11, 11}, rows));
  boxes.add_class_names("car");
  boxes.add_class_names("bus");
  return result;
}

// At (10, 2, 1), 12 x 3 x 4 m, with a yaw of 0.5 and a velocity of (5, -1).
DetectedBox Bus() {
  return Must(ReadBoxes(ResultWithBoxes({10, 2, 1, 12, 3, 4, 0.5, 5, -1, 0.75, 1}))).at(0);
}

auto IsAt(double x, double y, double z) {
  using testing::DoubleNear;
  return testing::FieldsAre(DoubleNear(x, 1e-8), DoubleNear(y, 1e-8), DoubleNear(z, 1e-8));
}

// The vehicle faces north, at coordinates where a float would be off by up to a quarter of a metre.
DetectedBox BusInWorld(const std::vector<double>& ego_to_grid) {
  v1::Rig rig;
  rig.mutable_ego_to_grid()->Add(ego_to_grid.begin(), ego_to_grid.end());
  v1::EgoMotion motion;
  for (const double value :
       std::array<double, 12>{0, -1, 0, 465000.123, 1, 0, 0, 5249000.456, 0, 0, 1, 400})
    motion.add_reference_to_world(value);
  return Transform(Must(GridToWorld(rig, motion)), Bus());
}

TEST(BoxesTest, EachColumnHasItsField) {
  const DetectedBox bus = Bus();
  EXPECT_THAT(bus.centre, IsAt(10, 2, 1));
  EXPECT_THAT(bus.size, testing::ElementsAre(12, 3, 4));
  EXPECT_NEAR(bus.yaw(), 0.5, 1e-12);
  EXPECT_THAT(bus.axes[1], IsAt(-std::sin(0.5), std::cos(0.5), 0));
  EXPECT_THAT(bus.velocity, IsAt(5, -1, 0));
  EXPECT_EQ(bus.score, 0.75F);
  EXPECT_EQ(bus.label, 1);
  EXPECT_EQ(bus.class_name, "bus");
  EXPECT_THAT(Must(ReadBoxes(ResultWithBoxes({}))), testing::IsEmpty());
}

TEST(BoxesTest, SaysWhatIsMissing) {
  EXPECT_THAT(ReadBoxes({}), IsRefused("ask for the output `boxes`"));
  EXPECT_THAT(ReadBoxes(ResultWithBoxes({0, 0, 0, 1, 1, 1, 0, 0, 0, 1, 2})),
              FailsWith(absl::StatusCode::kDataLoss, "no name"));
  EXPECT_THAT(GridToWorld({}, {}), IsRefused("reference_to_world: got 0 values"));
}

TEST(BoxesTest, TheWorldFrameKeepsItsPrecisionAtUtmCoordinates) {
  const DetectedBox bus = BusInWorld({});
  EXPECT_THAT(bus.centre, IsAt(464998.123, 5249010.456, 401));
  EXPECT_NEAR(bus.yaw(), 0.5 + std::numbers::pi / 2, 1e-12);
  EXPECT_THAT(bus.velocity, IsAt(1, 5, 0));
}

TEST(BoxesTest, AMirroredGridGivesARightHandedBox) {
  const DetectedBox bus = BusInWorld({1, 0, 0, 0, 0, -1, 0, 0, 0, 0, 1, 0});
  EXPECT_THAT(bus.centre, IsAt(465002.123, 5249010.456, 401));
  EXPECT_NEAR(bus.yaw(), std::numbers::pi / 2 - 0.5, 1e-12);
  EXPECT_THAT(bus.axes[1], IsAt(-std::cos(0.5), std::sin(0.5), 0));
  EXPECT_THAT(bus.axes[2], IsAt(0, 0, 1));
  EXPECT_THAT(bus.velocity, IsAt(-1, 5, 0));
}

TEST(BoxesTest, AScaledGridGivesSizesAndSpeedsInMetres) {
  const DetectedBox bus = BusInWorld({2, 0, 0, 4, 0, 2, 0, 0, 0, 0, 2, 0});
  EXPECT_THAT(bus.centre, IsAt(464999.123, 5249003.456, 400.5));
  EXPECT_THAT(bus.size, testing::Pointwise(testing::DoubleNear(1e-12), {6.0, 1.5, 2.0}));
  EXPECT_THAT(bus.axes[0], IsAt(-std::sin(0.5), std::cos(0.5), 0));
  EXPECT_THAT(bus.velocity, IsAt(0.5, 2.5, 0));
}

}  // namespace
}  // namespace bevserve::client

// Malformed files. tests/e2e covers the well-formed variants, as NumPy and Python write them.
#include <array>

#include "client/cpp/npy.h"
#include "client/cpp/rig_file.h"
#include "client/cpp/tensor.h"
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
  return ParseRig(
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
  EXPECT_THAT(ParseRig("{\"cameras\": [\n}"), IsRefused("line 2"));
  EXPECT_THAT(ParseRig(std::string("\xFF\xFE{\0}\0", 6)), IsRefused("UTF-16"));
}

}  // namespace
}  // namespace bevserve::client

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <array>
#include <memory>
#include <vector>

#include "server/runtime/plugins/onnx/sessions.h"

namespace bevserve::runtime {
namespace {

using testing::Contains;
using testing::IsEmpty;
using testing::Key;
using testing::Pair;

// A session here is the options that it was opened with.
using FakeSession = std::shared_ptr<Providers>;

class OnnxSessionsTest : public testing::Test {
 protected:
  Sessions<FakeSession> Open(const char* provider, const char* engine_cache = "") {
    return {{"a.onnx", provider, engine_cache, nullptr, /*device=*/3, /*cuda_graphs=*/0},
            [this](const Providers& providers) {
              auto session = std::make_shared<Providers>(providers);
              opened_.emplace_back(session);
              return session;
            }};
  }

  static std::array<BevTensor, 2> Inputs(int64_t rows, const char* name = "images") {
    return {{{name, kBevFloat16, 4, {rows, 3, 256, 704}, nullptr},
             {"calibration", kBevFloat16, 2, {rows, 27}, nullptr}}};
  }

  // Probes each size, and then runs them all twice, as start-up and serving do.
  static void Serve(Sessions<FakeSession>& sessions, const std::vector<int>& sizes) {
    for (const int size : sizes) {
      sessions.ForProbing();
      sessions.NoteProbed(Inputs(size));
    }
    for (int round = 0; round < 2; ++round) {
      for (const int size : sizes) sessions.ForRunning(Inputs(size));
    }
  }

  std::vector<std::weak_ptr<Providers>> opened_;
};

TEST_F(OnnxSessionsTest, TheCpuHasOneSessionAndNoOtherProvider) {
  Sessions<FakeSession> sessions = Open("cpu");
  Serve(sessions, {2, 1});
  EXPECT_EQ(opened_.size(), 1);
  EXPECT_THAT(sessions.ForRunning(Inputs(1))->cuda, IsEmpty());
  EXPECT_THAT(sessions.ForRunning(Inputs(1))->tensorrt, IsEmpty());
}

TEST_F(OnnxSessionsTest, CudaKeepsASessionForEachSizeAndClosesTheOneThatProbed) {
  Sessions<FakeSession> sessions = Open("cuda");
  sessions.NoteDynamicInput("images", {"cameras", "", "", ""});
  Serve(sessions, {12, 6, 1});
  ASSERT_EQ(opened_.size(), 4);
  EXPECT_TRUE(opened_[0].expired());
  EXPECT_EQ(sessions.ForRunning(Inputs(6)), opened_[2].lock());
  EXPECT_THAT(opened_[2].lock()->cuda, Contains(Pair("device_id", "3")));
  EXPECT_THAT(opened_[2].lock()->fixed_axes, testing::ElementsAre(Pair("cameras", 6)));
  EXPECT_THAT(opened_[2].lock()->tensorrt, IsEmpty());
}

TEST_F(OnnxSessionsTest, TensorRtBuildsOnceWithItsCacheDeviceAndProfileInOneUpdate) {
  const std::filesystem::path cache = std::filesystem::path(testing::TempDir()) / "engines/a1";
  std::filesystem::remove(cache);
  Sessions<FakeSession> sessions = Open("tensorrt", cache.c_str());
  sessions.NoteDynamicInput("images");
  sessions.NoteDynamicInput("calibration");
  EXPECT_THAT(sessions.ForProbing()->tensorrt, IsEmpty());
  Serve(sessions, {24, 6, 1});
  EXPECT_EQ(opened_.size(), 2);
  const ProviderOptions expected{
      {"device_id", "3"},
      {"trt_fp16_enable", "1"},
      {"trt_engine_cache_enable", "1"},
      {"trt_engine_cache_path", cache},
      {"trt_profile_min_shapes", "images:1x3x256x704,calibration:1x27"},
      {"trt_profile_opt_shapes", "images:24x3x256x704,calibration:24x27"},
      {"trt_profile_max_shapes", "images:24x3x256x704,calibration:24x27"}};
  EXPECT_EQ(sessions.ForRunning(Inputs(6))->tensorrt, expected);
  EXPECT_THAT(sessions.ForRunning(Inputs(6))->cuda, Contains(Key("device_id")));
  EXPECT_TRUE(std::filesystem::remove(cache));
}

TEST_F(OnnxSessionsTest, SizesAreToldApartBehindAFrameAxis) {
  const auto five_axes = [](int64_t rows) {
    return std::array<BevTensor, 1>{{{"images", kBevFloat16, 5, {1, rows, 3, 8, 9}, nullptr}}};
  };
  Sessions<FakeSession> cuda = Open("cuda");
  EXPECT_NE(cuda.ForRunning(five_axes(2)), cuda.ForRunning(five_axes(6)));
  Sessions<FakeSession> tensorrt = Open("tensorrt");
  tensorrt.NoteDynamicInput("images");
  for (const int rows : {6, 2}) tensorrt.NoteProbed(five_axes(rows));
  const ProviderOptions options = tensorrt.ForRunning(five_axes(6))->tensorrt;
  EXPECT_THAT(options, Contains(Pair("trt_profile_min_shapes", "images:1x2x3x8x9")));
  EXPECT_THAT(options, Contains(Pair("trt_profile_max_shapes", "images:1x6x3x8x9")));
}

TEST_F(OnnxSessionsTest, FixedShapesNeedNoProfile) {
  Sessions<FakeSession> sessions = Open("tensorrt");
  Serve(sessions, {6});
  EXPECT_THAT(sessions.ForRunning(Inputs(6))->tensorrt,
              testing::Not(Contains(Key("trt_profile_min_shapes"))));
}

TEST_F(OnnxSessionsTest, ANameThatWouldSpoilTheProfileIsRefused) {
  Sessions<FakeSession> sessions = Open("tensorrt");
  sessions.NoteDynamicInput("a,b");
  sessions.NoteProbed(Inputs(1, "a,b"));
  EXPECT_THROW(sessions.ForRunning(Inputs(1, "a,b")), std::runtime_error);
}

}  // namespace
}  // namespace bevserve::runtime

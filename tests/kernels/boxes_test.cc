// tests/e2e/test_boxes.py checks the same decoding against BEVDet's own boxes.
#include "kernels/detail/boxes/cpu.h"

#include <algorithm>
#include <cmath>
#include <numbers>

#include "kernels/detail/boxes/cuda.h"
#include "tests/kernels/memory_fixture.h"

namespace bevserve {
namespace {

using testing::ElementsAre;
using testing::FloatNear;
using testing::Pointwise;

constexpr float kPi = std::numbers::pi_v<float>;
constexpr size_t kMaps = static_cast<size_t>(BoxMap::kCount);

// A head's maps on the host, with what decodes them. At first no cell passes the threshold.
struct Head {
  Head(const std::vector<int>& classes_by_task, int rows, int columns) {
    decoding = {.rows = rows, .columns = columns, .cell_size = {1, 1}};
    decoding.max_num = 100;
    decoding.score_threshold = 0.1F;
    decoding.nms_scales.fill(1);
    int first_class = 0;
    for (const int classes : classes_by_task) {
      decoding.tasks[decoding.task_count++] = {first_class, classes, false, 0.2F};
      first_class += classes;
      const std::array planes{classes, 2, 1, 3, 2, 2};
      auto& maps = tasks.emplace_back();
      for (size_t map = 0; map < kMaps; ++map)
        maps[map].resize(int64_t{planes[map]} * rows * columns, map == 0 ? -9 : 0);
    }
  }

  void Set(BoxMap map, int cell, const std::vector<float>& planes, int task = 0) {
    for (size_t i = 0; i < planes.size(); ++i)
      tasks[task][static_cast<size_t>(map)][i * decoding.cells() + cell] = planes[i];
  }

  // A box of 4 x 2 m.
  void AddCar(int cell, const std::vector<float>& logits, float yaw = 0, int task = 0) {
    Set(BoxMap::kHeatmap, cell, logits, task);
    Set(BoxMap::kDim, cell, {std::log(4.F), std::numbers::ln2_v<float>}, task);
    Set(BoxMap::kRot, cell, {std::sin(yaw), std::cos(yaw)}, task);
  }

  BoxDecoding decoding;
  DType dtype = DType::kFloat32;
  std::vector<std::array<std::vector<float>, kMaps>> tasks;
};

std::vector<float> Numbers(const Box& b) {
  return {b.x, b.y, b.z, b.length, b.width, b.height, b.yaw, b.vx, b.vy, b.score, b.label};
}

class BoxesTest : public MemoryFixture {
 protected:
  std::vector<Box> Decode(const Head& head) {
    const BoxDecoding& decoding = head.decoding;
    BoxMaps maps{};
    for (size_t task = 0; task < head.tasks.size(); ++task) {
      for (size_t map = 0; map < kMaps; ++map)
        maps[task].views[map] = {CopyOf(Values(head.tasks[task][map], head.dtype).bytes),
                                 head.dtype};
    }
    auto* output = static_cast<Box*>(Poisoned(decoding.most_boxes() * sizeof(Box)));
    if (on_gpu()) {
      auto* report = Cleared<BoxReport>();
      void* scratch = Uninitialised(gpu::BoxScratchBytes(decoding));
      Must(gpu::DecodeBoxesAsync(decoding, maps, output, report, scratch, nullptr));
      report_ = ReadArray(report, 1)[0];
    } else {
      report_ = cpu::DecodeBoxes(decoding, maps, output);
    }
    std::vector<Box> boxes = ReadArray(output, decoding.most_boxes());
    for (size_t i = report_.count; i < boxes.size(); ++i)
      EXPECT_THAT(Numbers(boxes[i]), testing::Each(0)) << "row " << i;
    boxes.resize(report_.count);
    return boxes;
  }

  std::vector<float> DecodedXs(const Head& head) {
    std::vector<float> xs;
    for (const Box& box : Decode(head)) xs.push_back(box.x);
    return xs;
  }

  BoxReport report_;
};
INSTANTIATE_FOR_CPU_AND_CUDA(BoxesTest);

TEST_P(BoxesTest, DecodesACellUnderEitherAxesAndConvention) {
  Head head({1, 2}, 3, 5);
  head.decoding.origin = {-10, -20};
  head.decoding.cell_size = {2, 4};
  constexpr int kCell = 2 * 5 + 3;
  head.AddCar(kCell, {-9, 0}, 2, /*task=*/1);
  head.Set(BoxMap::kReg, kCell, {0.5, 0.25}, 1);
  head.Set(BoxMap::kHeight, kCell, {-1}, 1);
  head.Set(BoxMap::kVel, kCell, {6, 7}, 1);
  const auto is = [](const std::vector<float>& row) { return Pointwise(FloatNear(1e-5F), row); };
  EXPECT_THAT(Numbers(Decode(head).at(0)), is({-3, -11, -1, 4, 2, 1, 2, 6, 7, 0.5, 2}));
  head.decoding.axes = Axes::kXY;
  head.decoding.convention = BoxConvention::kV0;
  EXPECT_THAT(Numbers(Decode(head).at(0)), is({-5, -7, -1, 2, 4, 1, 1.5F * kPi - 2, 6, 7, 0.5, 2}));
  head.decoding.convention = BoxConvention::kOpenPcdet;
  head.decoding.height_is_of_top = true;
  head.decoding.after_nms.low[2] = -1.2F;  // the ranges limit z as the head gives it
  head.decoding.velocity_scale = 0.5;
  head.decoding.heatmap_is_scores = true;
  head.Set(BoxMap::kHeatmap, kCell, {0.09F, 0.3F}, 1);
  const std::vector<Box> boxes = Decode(head);
  ASSERT_EQ(boxes.size(), 1);
  EXPECT_THAT(Numbers(boxes[0]), is({-5, -7, -1.5, 4, 2, 1, kPi / 2 - 2, 3, 3.5, 0.3F, 2}));
}

TEST_P(BoxesTest, CircleNmsComparesTheSquaredDistanceAndASuppressedBoxSuppressesNothing) {
  Head head({1}, 1, 9);
  head.decoding.tasks[0].circle_nms = true;
  for (const int x : {0, 2, 4}) head.AddCar(x, {static_cast<float>(5 - x)});
  head.decoding.tasks[0].threshold = 3.9F;
  EXPECT_THAT(DecodedXs(head), ElementsAre(0, 2, 4));
  head.decoding.tasks[0].threshold = 4;
  EXPECT_THAT(DecodedXs(head), ElementsAre(0, 4));
}

TEST_P(BoxesTest, RotatedNmsUsesTheIouAcrossATasksClassesButNotAcrossTasks) {
  Head head({2, 1}, 1, 9);
  head.AddCar(3, {2, -9});
  head.AddCar(4, {-9, 1}, kPi / 2);  // they share 4 of 12 square metres
  head.AddCar(3, {0}, 0, /*task=*/1);
  head.decoding.tasks[0].threshold = 0.34F;
  EXPECT_THAT(DecodedXs(head), ElementsAre(3, 4, 3));
  head.decoding.tasks[0].threshold = 0.33F;
  EXPECT_THAT(DecodedXs(head), ElementsAre(3, 3));
}

TEST_P(BoxesTest, ScaleNmsEnlargesBoxesForTheOverlapAlone) {
  Head head({1}, 1, 9);
  head.AddCar(0, {2});
  head.AddCar(5, {1});
  EXPECT_THAT(DecodedXs(head), ElementsAre(0, 5));
  head.decoding.nms_scales[0] = 2;
  EXPECT_THAT(Decode(head), ElementsAre(testing::Field(&Box::length, FloatNear(4, 1e-5F))));
}

TEST_P(BoxesTest, EachLimitCutsWhereMmdet3dsDoes) {
  Head head({1}, 1, 40);
  for (const int x : {0, 1, 10, 20, 30}) head.AddCar(x, {static_cast<float>(40 - x) / 10});
  const BoxDecoding plain = head.decoding;
  head.decoding.max_num = 3;
  head.decoding.before_nms.low[0] = 1;
  EXPECT_THAT(DecodedXs(head), ElementsAre(1, 10));
  head.decoding = plain;
  head.decoding.pre_max_size = 3;
  EXPECT_THAT(DecodedXs(head), ElementsAre(0, 10));
  head.decoding = plain;
  head.decoding.post_max_size = 3;
  head.decoding.after_nms.low[0] = 1;
  EXPECT_THAT(DecodedXs(head), ElementsAre(10, 20));
}

TEST_P(BoxesTest, OfEqualScoresTheFirstCellsAreTaken) {
  Head head({1}, 1, 5000);
  head.decoding.max_num = 3;
  std::ranges::fill(head.tasks[0][0], 1);
  EXPECT_THAT(DecodedXs(head), ElementsAre(0, 1, 2));
}

TEST_P(BoxesTest, WhatIsNotFiniteIsDroppedAndReported) {
  Head head({1}, 1, 30);
  for (const int x : {0, 10, 20}) head.AddCar(x, {1});
  EXPECT_THAT(DecodedXs(head), ElementsAre(0, 10, 20));
  EXPECT_EQ(report_.non_finite, 0);
  head.Set(BoxMap::kDim, 10, {200});
  EXPECT_THAT(DecodedXs(head), ElementsAre(0, 20));
  EXPECT_EQ(report_.non_finite, 1);
  head.AddCar(10, {NAN});
  EXPECT_THAT(DecodedXs(head), ElementsAre(0, 20));
  EXPECT_EQ(report_.non_finite, 1);
}

Head CrowdedHead(Random& random, int trial) {
  Head head({1, 3, 2}, random.Int(20, 70), random.Int(20, 70));
  head.dtype = trial % 2 == 0 ? DType::kFloat32 : DType::kFloat16;
  head.decoding.max_num = trial == 0 ? BoxLimits::kCandidates : random.Int(1, 1000);
  head.decoding.post_max_size = trial < 2 ? BoxLimits::kCandidates : random.Int(1, 200);
  head.decoding.tasks[1] = {1, 3, /*circle_nms=*/true, 6};
  for (auto& maps : head.tasks) {
    for (std::vector<float>& map : maps)
      map = Values::Draw(random, std::ssize(map), head.dtype, -1, 2).floats;
  }
  return head;
}

std::vector<Box> DecodeOnHost(const Head& head) {
  BoxMaps maps{};
  for (size_t task = 0; task < head.tasks.size(); ++task) {
    for (size_t map = 0; map < kMaps; ++map) maps[task].views[map] = {head.tasks[task][map].data()};
  }
  std::vector<Box> boxes(head.decoding.most_boxes());
  boxes.resize(cpu::DecodeBoxes(head.decoding, maps, boxes.data()).count);
  return boxes;
}

TEST_P(BoxesTest, CrowdedMapsGiveWhatTheHostGivesInFp32) {
  Random random(1);
  for (int trial = 0; trial < 4; ++trial) {
    const Head head = CrowdedHead(random, trial);
    const std::vector<Box> boxes = Decode(head);
    const std::vector<Box> expected = DecodeOnHost(head);
    ASSERT_EQ(boxes.size(), expected.size()) << "trial " << trial;
    ASSERT_GT(boxes.size(), 3);
    for (size_t i = 0; i < boxes.size(); ++i)
      ASSERT_THAT(Numbers(boxes[i]), Pointwise(FloatNear(1e-4F), Numbers(expected[i]))) << i;
  }
}

}  // namespace
}  // namespace bevserve

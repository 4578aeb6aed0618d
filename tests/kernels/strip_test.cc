#include <limits>

#include "kernels/cuda/strip_plan.h"
#include "tests/kernels/pool_cases.h"

namespace bevserve {
namespace {

// Upright cameras close together, as on a car, so that the tiles around them are crowded.
PoolInputs CarInputs(Random& random, DType dtype, double roll = 0, Range z = {-5, 3, 8}) {
  ViewTransform view{.input = {704, 320}, .stride = 16, .depths = Must(MakeDepths({1, 30, 0.5}))};
  view.grid = Must(MakeGrid({-25.6, 25.6, 0.8}, {-20, 21.6, 0.8}, z));
  Rig rig;
  for (int i = 0; i < 6; ++i) {
    Camera& camera =
        rig.cameras.emplace_back(Camera{.name = std::to_string(i), .size = view.input});
    camera.intrinsics.m = {{{557, 0, 359}, {0, 557, 131}}};
    camera.camera_to_ego = Pose({random.Real(0, 2), random.Real(-1, 1), 1.5}, 1.03 * i, 0.02, roll);
  }
  const Projection projection = Must(MakeProjection(view, rig));
  return {projection, Values::Draw(random, projection.shape.points(), dtype, 0, 1),
          Values::Draw(random, projection.shape.rays() * int64_t{80}, dtype, -1, 1), dtype};
}

class CudaStripTest : public testing::Test {
 protected:
  void SetUp() override {
    SKIP_WITHOUT_GPU();
    if (!gpu::CanPoolStrips(OneCrowdedCell(1, kHalf).projection, 64))
      GTEST_SKIP() << "needs compute capability 8.0";
  }
};

TEST_F(CudaStripTest, RandomRigsLensesAndGridsGiveTheCpusCellsAndTheExactSum) {
  const auto strips = MakeStripDevice();
  for (int seed = 0; seed < 30; ++seed) {
    Random random(seed);
    const PoolInputs inputs =
        RandomInputs(random, 1 + seed % 7, seed % 2 == 0 ? 64 : 80, seed % 3 == 0 ? kFloat : kHalf);
    const Pooled pooled = strips->Pool(inputs);
    const Pooled expected = MakeCpuDevice()->Pool(inputs);
    EXPECT_TRUE(pooled.entries == expected.entries) << "seed " << seed;
    EXPECT_EQ(pooled.points_per_camera, expected.points_per_camera);
    EXPECT_TRUE(IsExactSum(inputs, pooled)) << "seed " << seed;
    EXPECT_EQ(pooled.flags.non_finite + pooled.flags.overflow, 0);
  }
}

TEST_F(CudaStripTest, CrowdedTilesGiveTheExactSumInEachLayout) {
  Random random(1);
  for (const DType dtype : {kHalf, kFloat}) {
    PoolInputs inputs =
        CarInputs(random, dtype, dtype == kHalf ? 0.01 : 1.5, {-5, 3, dtype == kHalf ? 8.0 : 1.0});
    for (const Layout layout : {Layout::kChannelsFirst, Layout::kChannelsLast}) {
      inputs.layout = layout;
      EXPECT_TRUE(IsExactSum(inputs, MakeStripDevice()->Pool(inputs)));
    }
  }
}

TEST_F(CudaStripTest, GivesTheSameBytesEachTimeAndFromAGraph) {
  Random random(2);
  const PoolInputs inputs = CarInputs(random, kHalf);
  const std::string first = MakeStripDevice()->Pool(inputs).grid;
  for (const bool capture : {false, true, true})
    EXPECT_TRUE(MakeStripDevice(capture)->Pool(inputs).grid == first);
}

TEST_F(CudaStripTest, WeightsBeyondFp16AreExactToo) {
  Random random(3);
  PoolInputs inputs = CarInputs(random, kHalf);
  inputs.dtype = kFloat;
  const int64_t points = inputs.projection.shape.points();
  for (const auto& [dtype, most] :
       {std::pair{kHalf, 6e4}, {kHalf, 1e-6}, {kFloat, 1e20}, {kFloat, 1e-20}}) {
    inputs.depth = Values::Draw(random, points, dtype, 0, most);
    EXPECT_TRUE(IsExactSum(inputs, MakeStripDevice()->Pool(inputs))) << most;
  }
}

TEST_F(CudaStripTest, ABadFeatureSpoilsOnlyTheCellsOfItsRay) {
  Random random(4);
  PoolInputs inputs = CarInputs(random, kHalf);
  std::vector<float> features = inputs.features.floats;
  features[0] = std::numeric_limits<float>::infinity();
  features[400 * 80 + 70] = std::numeric_limits<float>::quiet_NaN();
  inputs.features = Values(features, kHalf);
  const auto spoilt = [&](const Pooled& pooled) {
    std::vector<bool> places;
    for (const float value : Widen(pooled.grid, kHalf)) places.push_back(!std::isfinite(value));
    EXPECT_EQ(pooled.flags.non_finite, 1);
    return places;
  };
  EXPECT_TRUE(spoilt(MakeStripDevice()->Pool(inputs)) == spoilt(MakeCpuDevice()->Pool(inputs)));
}

TEST_F(CudaStripTest, SumsInFloatAndFlagsOverflow) {
  EXPECT_EQ(Widen(MakeStripDevice()->Pool(OneCrowdedCell(1, kHalf, 64)).grid, kHalf)[1], 4096);
  EXPECT_EQ(MakeStripDevice()->Pool(OneCrowdedCell(15.99F, kHalf, 64)).flags.overflow, 0);
  EXPECT_EQ(MakeStripDevice()->Pool(OneCrowdedCell(16, kHalf, 64)).flags.overflow, 1);
}

TEST_F(CudaStripTest, IsChosenForUprightCamerasOverFewLevels) {
  Random random(5);
  EXPECT_TRUE(gpu::ShouldPoolStrips(CarInputs(random, kHalf).projection, 80));
  EXPECT_FALSE(gpu::ShouldPoolStrips(CarInputs(random, kHalf).projection, 48));
  EXPECT_FALSE(gpu::ShouldPoolStrips(CarInputs(random, kHalf, 0.5).projection, 80));
  EXPECT_FALSE(gpu::ShouldPoolStrips(CarInputs(random, kHalf, 0, {-5, 3, 0.5}).projection, 80));
}

}  // namespace
}  // namespace bevserve

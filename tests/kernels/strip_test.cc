#include <array>
#include <cmath>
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

PoolInputs WithRandomValues(Random& random, const Projection& projection, int channels) {
  return {projection, Values::Draw(random, projection.shape.points(), kHalf, 0, 1),
          Values::Draw(random, int64_t{projection.shape.rays()} * channels, kHalf, -1, 1)};
}

// Lays logits and the features of `inputs` out as one array, and gives `inputs` their softmax.
EncoderOutput Encode(const Values& logits, Layout layout, PoolInputs& inputs) {
  const FrustumShape& shape = inputs.projection.shape;
  const int channels = inputs.channels();
  const Strides strides =
      StridesOf({shape.cameras, shape.depths + channels, shape.pixels()}, layout);
  std::vector<float> values(shape.cameras * strides.camera);
  std::vector<float> weights(shape.points());
  for (int ray = 0; ray < shape.rays(); ++ray) {
    float* planes =
        &values[ray / shape.pixels() * strides.camera + ray % shape.pixels() * strides.pixel];
    const auto exp = [&](int d) { return std::exp(double{logits.floats[shape.PointOf(ray, d)]}); };
    double total = 0;
    for (int d = 0; d < shape.depths; ++d) total += exp(d);
    for (int d = 0; d < shape.depths; ++d) {
      planes[d * strides.plane] = logits.floats[shape.PointOf(ray, d)];
      weights[shape.PointOf(ray, d)] = static_cast<float>(exp(d) / total);
    }
    for (int c = 0; c < channels; ++c)
      planes[(shape.depths + c) * strides.plane] = inputs.features.floats[ray * channels + c];
  }
  inputs.depth = Values(weights, kFloat);
  return {Values(values, logits.dtype), layout};
}

TEST(StripShapeTest, TakesMultiplesOfEightChannelsAndUpToEightMillionPoints) {
  Projection projection = RoundNumbers();
  EXPECT_TRUE(gpu::StripsTakeShape(projection, 48));
  for (const int channels : {0, 4, 81, 1032})
    EXPECT_FALSE(gpu::StripsTakeShape(projection, channels)) << channels;
  projection.shape.depths = 4096;
  EXPECT_FALSE(gpu::StripsTakeShape(projection, 48));
}

TEST(StripShapeTest, BeatGatherOnAReusedPlanOnlyForLargeFramesOrLogitsOfUprightCameras) {
  Random random(0);
  const auto faster = [](Projection projection, int depths, bool logits) {
    projection.shape.depths = depths;
    EncodedView inputs = EncodedView::Dense(projection.shape, {}, {nullptr, kHalf, 80});
    inputs.depth_is_logits = logits;
    return gpu::StripsPoolFaster(projection, inputs);
  };
  Projection upright = CarInputs(random, kHalf).projection;
  EXPECT_FALSE(faster(upright, 59, false));
  EXPECT_TRUE(faster(upright, 59, true));
  EXPECT_TRUE(faster(upright, 400, false));
  EXPECT_FALSE(faster(CarInputs(random, kHalf, /*roll=*/1.5).projection, 400, true));
  EXPECT_FALSE(faster(CarInputs(random, kHalf, 0, {-5, 3, 1}).projection, 400, true));
  upright.grid.splat = Splat::kBilinear;
  EXPECT_FALSE(faster(upright, 400, true));
}

TEST(StripShapeTest, KnowsItsMemoryWithoutAGpu) {
  const Projection projection = RoundNumbers();
  const int64_t points = projection.shape.points();
  EXPECT_GT(gpu::StripPlanBytes(projection), 2 * points);  // the labels alone
  EXPECT_LT(gpu::StripPlanBytes(projection), 15 * points + (2 << 20));

  EncodedView inputs{.depth = {.dtype = kHalf}, .features = {.dtype = kHalf}, .channels = 80};
  const int64_t from_weights = gpu::ScratchBytes(projection, inputs);
  EXPECT_GT(from_weights, 2 * (points + projection.shape.rays() * 80));
  inputs.depth_is_logits = true;  // a softmax is kept as fp32
  EXPECT_EQ(gpu::ScratchBytes(projection, inputs), from_weights + 2 * points);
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
        RandomInputs(random, 1 + seed % 7, std::array{64, 80, 8, 96, 152}[seed % 5],
                     seed % 3 == 0 ? kFloat : kHalf);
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

TEST_F(CudaStripTest, ChoosesTheCpusCellsOnBordersAndFarFromTheOrigin) {
  Random random(6);
  for (const double far : {0.0, 4e4, 4e9}) {
    const PoolInputs inputs = WithRandomValues(random, RoundNumbers(far), 8);
    const Pooled pooled = MakeStripDevice()->Pool(inputs);
    EXPECT_GT(pooled.entries.size(), 100'000);
    EXPECT_TRUE(pooled.entries == MakeCpuDevice()->Pool(inputs).entries) << far;
    EXPECT_TRUE(IsExactSum(inputs, pooled)) << far;
  }
}

// The pool adds fp16 weights in one of four ways, by the most points that a ray has in one cell.
TEST_F(CudaStripTest, RunsOfEveryLengthGiveTheExactSum) {
  Random random(12);
  for (const double step : {1.5, 0.6, 0.35, 0.1}) {
    for (const bool shuffled : {false, true}) {
      Projection projection = CarInputs(random, kHalf).projection;
      for (size_t i = 0; i < projection.depths.size(); ++i)
        projection.depths[i] = 1 + step * static_cast<double>(shuffled ? i % 5 : i);
      const PoolInputs inputs = WithRandomValues(random, projection, 32);
      EXPECT_TRUE(IsExactSum(inputs, MakeStripDevice()->Pool(inputs))) << step << " " << shuffled;
    }
  }
}

TEST_F(CudaStripTest, FillsAGridOfThousandsOfPatches) {
  Random random(7);
  Projection projection = CarInputs(random, kHalf, 0.7).projection;
  projection.grid = Must(MakeGrid({-25.6, 25.6, 0.1}, {-25.6, 25.6, 0.1}, {-2, 3, 1}));
  PoolInputs inputs = WithRandomValues(random, projection, 8);
  for (const Layout layout : {Layout::kChannelsFirst, Layout::kChannelsLast}) {
    inputs.layout = layout;
    EXPECT_TRUE(IsExactSum(inputs, MakeStripDevice()->Pool(inputs)));
  }
}

TEST_F(CudaStripTest, TakesAnEncodersLogitsAndFeaturesWhereTheyLie) {
  Random random(8);
  for (int i = 0; i < 6; ++i) {
    const DType dtype = i % 3 == 0 ? kFloat : kHalf;
    PoolInputs inputs =
        i < 4 ? CarInputs(random, dtype) : WithRandomValues(random, RoundNumbers(), 24);
    inputs.dtype = kFloat;
    const Values logits = Values::Draw(random, inputs.projection.shape.points(), dtype, 137, 145);
    const EncoderOutput output =
        Encode(logits, i % 2 == 0 ? Layout::kChannelsFirst : Layout::kChannelsLast, inputs);
    const auto [pooled, bad_depth, bad_features] = PoolEncoderOutput(inputs, output);
    EXPECT_TRUE(IsExactSum(inputs, pooled, 4e-6)) << i;
    EXPECT_FALSE(bad_depth || bad_features) << i;
  }
}

TEST_F(CudaStripTest, FlagsBadLogitsAndFeaturesButNotMinusInfinity) {
  Random random(9);
  PoolInputs inputs = CarInputs(random, kHalf);
  const Values logits = Values::Draw(random, inputs.projection.shape.points(), kHalf, -4, 4);
  const EncoderOutput clean = Encode(logits, Layout::kChannelsFirst, inputs);
  const auto flags_with = [&](size_t index, float value) {
    std::vector<float> values = clean.values.floats;
    values[index] = value;
    const PooledOutput out = PoolEncoderOutput(inputs, {Values(values, kHalf), clean.layout});
    return std::pair(out.bad_depth, out.bad_features);
  };
  EXPECT_EQ(flags_with(0, -INFINITY), std::pair(false, false));
  EXPECT_EQ(flags_with(0, INFINITY), std::pair(true, false));
  EXPECT_EQ(flags_with(5, NAN), std::pair(true, false));
  EXPECT_EQ(flags_with(clean.values.floats.size() - 1, -INFINITY), std::pair(false, true));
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
  for (const Layout layout : {Layout::kChannelsFirst, Layout::kChannelsLast}) {
    inputs.layout = layout;
    EXPECT_TRUE(spoilt(MakeStripDevice()->Pool(inputs)) == spoilt(MakeCpuDevice()->Pool(inputs)));
  }
}

TEST_F(CudaStripTest, AThresholdLeavesOutLighterPointsAndTheirFeatures) {
  Random random(10);
  for (const DType dtype : {kHalf, kFloat}) {
    PoolInputs inputs = CarInputs(random, dtype);
    DropARayOfNaNs(inputs, 400);
    for (const float threshold : {0.5F, 0.995F}) {
      inputs.threshold = threshold;
      const Pooled pooled = MakeStripDevice()->Pool(inputs);
      EXPECT_TRUE(IsExactSum(inputs, pooled)) << threshold;
      EXPECT_EQ(pooled.flags.non_finite, 0);
    }
  }
}

TEST_F(CudaStripTest, AThresholdAppliesAfterTheSoftmax) {
  Random random(11);
  PoolInputs inputs = CarInputs(random, kHalf);
  // Two values, so that no weight is within rounding of the threshold.
  std::vector<float> logits(inputs.projection.shape.points());
  for (float& logit : logits) logit = random.Coin() ? 3 : 0;
  const EncoderOutput output = Encode(Values(logits, kHalf), Layout::kChannelsFirst, inputs);
  inputs.threshold = 0.01F;
  EXPECT_TRUE(IsExactSum(inputs, PoolEncoderOutput(inputs, output).pooled, 4e-6));
}

TEST_F(CudaStripTest, SumsInFloatAndFlagsOverflow) {
  EXPECT_EQ(Widen(MakeStripDevice()->Pool(OneCrowdedCell(1, kHalf, 64)).grid, kHalf)[1], 4096);
  EXPECT_EQ(MakeStripDevice()->Pool(OneCrowdedCell(15.99F, kHalf, 64)).flags.overflow, 0);
  EXPECT_EQ(MakeStripDevice()->Pool(OneCrowdedCell(16, kHalf, 64)).flags.overflow, 1);
}

TEST_F(CudaStripTest, TakesTheMemoryThatItsShapeForetells) {
  const gpu::MemoryPool pool = Must(gpu::MakeMemoryPool(64 << 20));
  const gpu::Stream stream = Must(gpu::MakeStream());
  const Projection projection = RoundNumbers();
  const gpu::StripPlan plan =
      Must(gpu::StripPlan::AllocateAsync(projection, {stream.get(), pool.get()}));
  EXPECT_EQ(plan.bytes(), gpu::StripPlanBytes(projection));
  const EncodedView inputs{.depth_is_logits = true, .channels = 96};
  EXPECT_EQ(gpu::ScratchBytes(plan, inputs), gpu::ScratchBytes(projection, inputs));
}

TEST_F(CudaStripTest, IsChosenForAnyRigButNotAnyShape) {
  Random random(5);
  Projection projection = CarInputs(random, kHalf, 0.5, {-5, 3, 0.5}).projection;
  EXPECT_TRUE(gpu::CanPoolStrips(projection, 48));
  EXPECT_FALSE(gpu::CanPoolStrips(projection, 4));
  projection.shape.depths = 4096;
  EXPECT_FALSE(gpu::CanPoolStrips(projection, 48));
}

}  // namespace
}  // namespace bevserve

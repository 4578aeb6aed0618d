#include <hwy/targets.h>

#include <algorithm>
#include <bit>
#include <cmath>
#include <limits>
#include <numbers>
#include <numeric>

#include "kernels/cpu/plan.h"
#include "kernels/cuda/plan.h"
#include "kernels/cuda/resources.h"
#include "kernels/detail/cpu/convert.h"
#include "tests/kernels/device.h"
#include "tests/kernels/pool_cases.h"
#include "tests/support/status.h"

namespace bevserve {
namespace {

using PoolTest = OnEachDevice;
INSTANTIATE_FOR_CPU_AND_CUDA(PoolTest);

TEST_P(PoolTest, RandomRigsLensesAndGridsGiveTheExactSum) {
  size_t points = 0;
  for (int seed = 0; seed < 60; ++seed) {
    Random random(seed);
    const int cameras = random.Int(1, 8);
    const int channels = random.Int(1, 12) * (random.Coin() ? 1 : 4);
    const PoolInputs inputs = RandomInputs(random, cameras, channels, RandomDType(random));
    const Pooled pooled = device().Pool(inputs);
    EXPECT_TRUE(IsExactSum(inputs, pooled)) << "seed " << seed;
    EXPECT_EQ(pooled.flags.non_finite + pooled.flags.overflow, 0);
    points += pooled.entries.size();
  }
  EXPECT_GT(points, 500'000) << "the scenes miss their grids";
}

TEST_P(PoolTest, ABilinearSplatSharesOutAllOfEachPoint) {
  for (int seed = 0; seed < 12; ++seed) {
    Random random(seed);
    PoolInputs inputs = RandomInputs(random, 3, seed % 2 == 0 ? 8 : 3, RandomDType(random));
    inputs.projection.grid.rounding = Rounding::kFloor;
    const Pooled nearest = device().Pool(inputs);
    inputs.projection.grid.splat = Splat::kBilinear;
    if (seed % 3 == 0) inputs.threshold = 0.3F;
    const Pooled pooled = device().Pool(inputs);
    EXPECT_TRUE(IsExactSum(inputs, pooled)) << "seed " << seed;
    EXPECT_EQ(pooled.points_per_camera, nearest.points_per_camera);
    double shares = 0;
    for (const PlanEntry entry : pooled.entries) shares += ShareOf(inputs.projection, entry);
    EXPECT_NEAR(shares, std::ssize(nearest.entries), 1e-3) << "seed " << seed;
  }
}

TEST_P(PoolTest, AThresholdLeavesOutLighterPointsAndTheirFeatures) {
  for (int seed = 0; seed < 12; ++seed) {
    Random random(seed);
    PoolInputs inputs = RandomInputs(random, 4, seed % 2 == 0 ? 64 : 5, RandomDType(random));
    const std::vector<PlanEntry> entries = device().Pool(inputs).entries;
    if (entries.empty()) continue;
    DropARayOfNaNs(inputs, static_cast<int>(inputs.projection.shape.RayOf(entries[0].point)));
    const Pooled pooled = device().Pool(inputs);
    EXPECT_TRUE(IsExactSum(inputs, pooled)) << "seed " << seed;
    EXPECT_EQ(pooled.flags.non_finite, 0);
  }
}

TEST_P(PoolTest, AThresholdKeepsItsEqualAndNaN) {
  PoolInputs inputs = OneCrowdedCell(1, kFloat);
  std::vector<float> weights(4096, 0.25F);
  weights[4000] = inputs.threshold = 0.5F;
  inputs.depth = Values(weights, kFloat);
  EXPECT_EQ(Widen(device().Pool(inputs).grid, kFloat)[1], 0.5F);
  weights[7] = NAN;
  inputs.depth = Values(weights, kFloat);
  EXPECT_EQ(device().Pool(inputs).flags.non_finite, 1);
}

TEST_P(PoolTest, FillsASparseGridOfManyLevels) {
  Random random(9);
  Projection projection = RoundNumbers();
  projection.depths = Must(MakeDepths({1, 13, 1}));
  projection.shape.depths = 12;
  projection.grid = Must(MakeGrid({-10, 10.2, 0.2}, {-9, 9.2, 0.2}, {-1, 4.2, 0.4}));
  for (const int channels : {3, 32, 136}) {
    for (const Layout layout : {Layout::kChannelsFirst, Layout::kChannelsLast}) {
      const DType dtype = RandomDType(random);
      const PoolInputs inputs{
          projection, Values::Draw(random, projection.shape.points(), dtype, 0, 1),
          Values::Draw(random, int64_t{projection.shape.rays()} * channels, dtype, -1, 1), dtype,
          layout};
      EXPECT_TRUE(IsExactSum(inputs, device().Pool(inputs))) << channels << " channels";
    }
  }
}

TEST_P(PoolTest, TakesAnyNumberOfCamerasAndChannels) {
  Random random(1);
  for (const int cameras : {1, 4, 7}) {
    for (const int channels : {1, 64, 81}) {
      for (const DType dtype : {kFloat, kHalf}) {
        const PoolInputs inputs = RandomInputs(random, cameras, channels, dtype);
        const Pooled pooled = device().Pool(inputs);
        EXPECT_FALSE(pooled.entries.empty());
        EXPECT_TRUE(IsExactSum(inputs, pooled))
            << cameras << " cameras, " << channels << " channels";
      }
    }
  }
}

TEST_P(PoolTest, TakesTheMostCamerasAndWideFeatures) {
  Random random(2);
  for (const auto& [cameras, channels] :
       {std::pair{32, 4}, {1, 129}, {1, 132}, {2, 264}, {1, 1024}}) {
    for (const DType dtype : {kFloat, kHalf}) {
      const PoolInputs inputs = RandomInputs(random, cameras, channels, dtype);
      EXPECT_TRUE(IsExactSum(inputs, device().Pool(inputs))) << channels << " channels";
    }
  }
}

TEST_P(PoolTest, WithoutDepthEveryPointWeighsOne) {
  Random random(3);
  PoolInputs inputs = RandomInputs(random, 3, 4, kFloat);
  inputs.depth = Values({}, kFloat);
  EXPECT_TRUE(IsExactSum(inputs, device().Pool(inputs)));
}

TEST_P(PoolTest, CountsEachCamerasPoints) {
  Random random(4);
  const PoolInputs inputs = RandomInputs(random, 5, 1, kFloat);
  const Pooled pooled = device().Pool(inputs);
  std::vector<int64_t> counts(5);
  for (const PlanEntry& entry : pooled.entries) {
    ++counts[entry.point / (inputs.projection.shape.points() / 5)];
  }
  EXPECT_EQ(pooled.points_per_camera, counts);
}

TEST_P(PoolTest, AnEmptyPlanGivesZeros) {
  PoolInputs inputs = OneCrowdedCell(1, kFloat);
  inputs.projection.cameras[0].camera_to_grid.m[2][3] = 1000;
  const Pooled pooled = device().Pool(inputs);
  EXPECT_TRUE(pooled.entries.empty());
  EXPECT_EQ(pooled.grid, std::string(inputs.grid_bytes(), '\0'));
}

TEST_P(PoolTest, SumsHalvesInFloat) {
  for (const int channels : {1, 8}) {
    const std::vector<float> grid =
        Widen(device().Pool(OneCrowdedCell(1, kHalf, channels)).grid, kHalf);
    EXPECT_EQ(grid[0], 0);
    EXPECT_EQ(grid[1], 4096);  // an fp16 sum would stop at 2048
  }
}

TEST_P(PoolTest, FlagsOverflowAndNonFiniteSumsApart) {
  const auto flags = [&](float feature, DType dtype) {
    const PoolFlags raised = device().Pool(OneCrowdedCell(feature, dtype)).flags;
    return std::pair(raised.overflow, raised.non_finite);
  };
  EXPECT_EQ(flags(15.99F, kHalf), std::pair(0, 0));  // sums to 65504
  EXPECT_EQ(flags(16, kHalf), std::pair(1, 0));
  EXPECT_EQ(flags(16, kFloat), std::pair(0, 0));
  EXPECT_EQ(flags(std::numeric_limits<float>::quiet_NaN(), kHalf), std::pair(0, 1));
  EXPECT_EQ(flags(std::numeric_limits<float>::infinity(), kFloat), std::pair(0, 1));
}

TEST_P(PoolTest, GivesTheSameBytesEachTime) {
  Random random(5);
  const PoolInputs inputs = RandomInputs(random, 6, 80, kFloat);
  const std::string first = device().Pool(inputs).grid;
  for (int i = 0; i < 5; ++i) EXPECT_TRUE(device().Pool(inputs).grid == first);
}

TEST(CpuPoolTest, GivesTheSameBytesOnAnyNumberOfThreads) {
  Random random(6);
  const PoolInputs inputs = RandomInputs(random, 6, 16, kFloat);
  EXPECT_TRUE(MakeCpuDevice(1)->Pool(inputs).grid == MakeCpuDevice(7)->Pool(inputs).grid);
}

TEST(CpuPoolTest, GivesTheSameBytesWithEachInstructionSet) {
  Random random(8);
  for (const int channels : {3, 64, 80, 103}) {
    const PoolInputs inputs = RandomInputs(random, 3, channels, kFloat);
    const Pooled expected = MakeCpuDevice()->Pool(inputs);
    EXPECT_TRUE(IsExactSum(inputs, expected));
    for (const int64_t wider : {HWY_AVX2 - 1, HWY_SSE2 - 1}) {  // better targets have lower bits
      hwy::DisableTargets(wider);
      EXPECT_TRUE(MakeCpuDevice()->Pool(inputs).grid == expected.grid) << channels;
    }
    hwy::DisableTargets(0);
  }
}

// Widens every fp16 value. Then narrows each, the tie above it, and that tie's neighbours.
void ExpectHalvesConvertAsTheCompilersDo() {
  std::vector<uint16_t> halves((1 << 16) + 3);  // leaves a remainder after the last vector
  std::iota(halves.begin(), halves.end(), uint16_t{0});
  std::vector<float> floats(halves.size());
  cpu::ToFloat(halves.data(), kHalf, std::ssize(halves), floats.data());
  for (size_t i = 0; i < halves.size(); ++i) {
    const auto expected = static_cast<float>(std::bit_cast<_Float16>(halves[i]));
    ASSERT_EQ(std::bit_cast<uint32_t>(floats[i]), std::bit_cast<uint32_t>(expected)) << i;
  }
  for (const uint32_t extra : {0, 0xFFF, 0x1000, 0x1001}) {  // 0x1000 is half of fp16's last bit
    std::vector<float> values = floats;
    for (float& value : values)
      value = std::bit_cast<float>(std::bit_cast<uint32_t>(value) + extra);
    cpu::FromFloat(values.data(), std::ssize(values), kHalf, halves.data());
    for (size_t i = 0; i < values.size(); ++i)
      ASSERT_EQ(halves[i], std::bit_cast<uint16_t>(static_cast<_Float16>(values[i]))) << i;
  }
}

TEST(CpuPoolTest, ConvertsHalvesAlikeWithEachInstructionSet) {
  for (const int64_t disabled : {int64_t{HWY_SSE2 - 1}, int64_t{0}}) {
    hwy::DisableTargets(disabled);
    ExpectHalvesConvertAsTheCompilersDo();
  }
}

TEST(CudaPoolTest, GivesTheSameBytesFromAGraph) {
  SKIP_WITHOUT_GPU();
  Random random(7);
  const PoolInputs inputs = RandomInputs(random, 6, 80, kHalf);
  EXPECT_TRUE(MakeCudaDevice(/*capture=*/true)->Pool(inputs).grid ==
              MakeCudaDevice()->Pool(inputs).grid);
}

TEST(CudaPlanTest, ChoosesTheCpusCellsForRandomScenes) {
  SKIP_WITHOUT_GPU();
  const auto cpu = MakeCpuDevice();
  const auto cuda = MakeCudaDevice();
  for (int seed = 100; seed < 140; ++seed) {
    Random random(seed);
    const PoolInputs inputs = RandomInputs(random, 6, 1, kFloat);
    EXPECT_TRUE(cuda->Pool(inputs).entries == cpu->Pool(inputs).entries) << "seed " << seed;
  }
}

// Here the last bit decides.
TEST(CudaPlanTest, ChoosesTheCpusCellsOnALevelRigOfRoundNumbers) {
  SKIP_WITHOUT_GPU();
  const Projection projection = RoundNumbers();
  const PoolInputs inputs{projection, Values({}, kFloat),
                          Values(std::vector<float>(projection.shape.rays(), 1), kFloat)};
  const Pooled expected = MakeCpuDevice()->Pool(inputs);
  EXPECT_GT(expected.entries.size(), 100'000);
  EXPECT_TRUE(MakeCudaDevice()->Pool(inputs).entries == expected.entries);
}

// The same rig, over a grid this many metres high.
Projection RoundNumbersOver(double height) {
  Projection projection = RoundNumbers();
  projection.grid.z = {.low = 0, .step = height / 2, .cells = 1};  // truncation doubles cell 0
  return projection;
}

TEST(PlanBytesTest, IsSmallForAThinGridBelowTheCameras) {
  constexpr int64_t kSortBytes = 16;  // for each run that there is room for
  const int64_t most = RoundNumbers().shape.points() * kSortBytes;
  EXPECT_GT(gpu::Plan::TypicalBytes(RoundNumbersOver(100)), most);
  EXPECT_LT(gpu::Plan::TypicalBytes(RoundNumbersOver(0.2)), most / 5);
}

// Cells are small enough that each point is a run.
TEST(CudaPlanTest, HasRoomForEveryRayThroughAThinGrid) {
  SKIP_WITHOUT_GPU();
  for (const Splat splat : {Splat::kNearest, Splat::kBilinear}) {
    Projection projection = RoundNumbers();
    projection.grid = Must(MakeGrid({-64, 64, 0.125}, {-64, 64, 0.125}, {-0.1, 0.1, 0.2}, Axes::kYX,
                                    Rounding::kFloor));
    projection.grid.splat = splat;
    const PoolInputs inputs{projection, Values({}, kFloat),
                            Values(std::vector<float>(projection.shape.rays(), 1), kFloat)};
    const Pooled expected = MakeCpuDevice()->Pool(inputs);
    EXPECT_GT(expected.entries.size(), 5000);
    EXPECT_TRUE(MakeCudaDevice()->Pool(inputs).entries == expected.entries);
  }
}

// Capturing a stream fails if anything waits on it.
TEST(CudaPlanTest, IsBuiltWithoutWaiting) {
  SKIP_WITHOUT_GPU();
  const gpu::MemoryPool pool = Must(gpu::MakeMemoryPool(256 << 20));
  const gpu::Stream stream = Must(gpu::MakeStream());
  gpu::PlanBuilder builder = Must(gpu::PlanBuilder::Create());
  ASSERT_EQ(cudaStreamBeginCapture(stream.get(), cudaStreamCaptureModeGlobal), cudaSuccess);
  EXPECT_EQ(builder.BuildAsync(RoundNumbers(), {stream.get(), pool.get()}).status(),
            absl::OkStatus());
  cudaGraph_t graph = nullptr;
  ASSERT_EQ(cudaStreamEndCapture(stream.get(), &graph), cudaSuccess);
  EXPECT_EQ(cudaGraphDestroy(graph), cudaSuccess);
}

TEST(CudaPlanTest, IsBuiltWithinItsTypicalBytes) {
  SKIP_WITHOUT_GPU();
  gpu::PlanBuilder builder = Must(gpu::PlanBuilder::Create());
  for (const double height : {0.2, 100.0}) {
    const gpu::MemoryPool pool = Must(gpu::MakeMemoryPool(256 << 20));
    const gpu::Stream stream = Must(gpu::MakeStream());
    const Projection projection = RoundNumbersOver(height);
    const gpu::Plan plan = Must(builder.Build(projection, {stream.get(), pool.get()}));
    ASSERT_EQ(cudaStreamSynchronize(stream.get()), cudaSuccess);
    uint64_t peak = 0;
    ASSERT_EQ(cudaMemPoolGetAttribute(pool.get(), cudaMemPoolAttrUsedMemHigh, &peak), cudaSuccess);
    EXPECT_LE(static_cast<int64_t>(peak), gpu::Plan::TypicalBytes(projection)) << height;
  }
}

TEST(CudaMemoryPoolTest, RefusesToPassItsCapAndCarriesOn) {
  SKIP_WITHOUT_GPU();
  const gpu::MemoryPool pool = Must(gpu::MakeMemoryPool(64 << 20));
  const gpu::Stream stream = Must(gpu::MakeStream());
  EXPECT_EQ(gpu::DeviceBuffer::AllocateAsync(256 << 20, {stream.get(), pool.get()}).status().code(),
            absl::StatusCode::kResourceExhausted);
  EXPECT_EQ(Must(gpu::DeviceBuffer::AllocateAsync(1 << 20, {stream.get(), pool.get()})).bytes(),
            1 << 20);
  EXPECT_EQ(cudaGetLastError(), cudaSuccess);
}

}  // namespace
}  // namespace bevserve

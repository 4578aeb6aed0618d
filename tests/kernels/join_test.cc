#include "kernels/detail/join/cpu.h"

#include <limits>

#include "kernels/detail/join/cuda.h"
#include "tests/kernels/memory_fixture.h"

namespace bevserve {
namespace {

using testing::ElementsAre;
using testing::FloatNear;
using testing::Pointwise;

constexpr std::array kOrders{GridOrder::kChannelsFirst, GridOrder::kChannelsLast,
                             GridOrder::kVolume};

class JoinTest : public MemoryFixture {
 protected:
  std::vector<float> Join(JoinJob job) {
    const size_t bytes = job.count * job.shape.values() * SizeOf(job.joined_dtype);
    job.joined = Poisoned(bytes);
    auto* flags = Cleared<PoolFlags>();
    if (on_gpu()) {
      Must(gpu::JoinGridsAsync(job, flags, nullptr));
    } else {
      cpu::JoinGrids(job, *flags, threads_);
    }
    flags_ = ReadArray(flags, 1)[0];
    return Widen(Read(job.joined, bytes), job.joined_dtype);
  }

  // One plane of 2 x 3 cells.
  JoinJob OnePlane(const std::vector<float>& values) {
    const GridShape shape{1, 1, 2, 3};
    const GridStrides strides = StridesOf(shape, GridOrder::kChannelsFirst);
    JoinJob job{.shape = shape, .count = 1, .source_strides = strides, .joined_strides = strides};
    job.sources[0].data = CopyOf(Values(values, DType::kFloat32).bytes);
    return job;
  }

  // The plane {1, 2, 3, 4, 5, 6}, with cells of 2 m, as seen after this motion.
  std::vector<float> Warped(Axes axes, const Affine3& now_to_past) {
    const bool yx = axes == Axes::kYX;
    Grid grid = Must(MakeGrid({-2, yx ? 4.0 : 2.0, 2}, {-2, yx ? 2.0 : 4.0, 2}, {0, 1, 1}));
    grid.axes = axes;
    JoinJob job = OnePlane({1, 2, 3, 4, 5, 6});
    job.sources[0].is_warped = true;
    job.sources[0].cell_to_source = CellToSource(grid, now_to_past);
    return Join(job);
  }

  PoolFlags flags_;
};
INSTANTIATE_FOR_CPU_AND_CUDA(JoinTest);

struct Index {
  int grid, level, channel, cell;
};

// Spelt out from the shapes in join.h, and not from StridesOf().
int64_t Offset(GridShape s, GridOrder order, int grids, Index i) {
  const int64_t plane = (int64_t{i.grid} * s.levels + i.level) * s.channels + i.channel;
  if (order == GridOrder::kChannelsFirst) return plane * s.cells() + i.cell;
  if (order == GridOrder::kChannelsLast)
    return int64_t{i.cell} * grids * s.levels * s.channels + plane;
  return ((int64_t{i.grid} * s.channels + i.channel) * s.levels + i.level) * s.cells() + i.cell;
}

TEST_P(JoinTest, AnyOrderAndDtypeBecomesAnyOtherAndANullSourceIsZeros) {
  Random random(1);
  for (int trial = 0; trial < 54; ++trial) {
    const GridOrder from = kOrders[trial % 3];
    const GridOrder to = kOrders[trial / 3 % 3];
    const GridShape shape{random.Int(1, 2), random.Coin() ? 16 : random.Int(1, 19),
                          random.Int(1, 9), random.Int(1, 40)};
    const int count = trial == 0 ? kMaxJoinedGrids : random.Int(1, 4);
    JoinJob job{.shape = shape,
                .count = count,
                .source_dtype = random.Coin() ? DType::kFloat16 : DType::kFloat32,
                .source_strides = StridesOf(shape, from),
                .joined_dtype = random.Coin() ? DType::kFloat16 : DType::kFloat32,
                .joined_strides = StridesOf(shape, to, count)};
    std::vector<float> expected(count * shape.values());
    for (int grid = 0; grid < count; ++grid) {
      if (grid == 1) continue;
      const Values source = Values::Draw(random, shape.values(), job.source_dtype, -9, 9);
      job.sources[grid].data = CopyOf(source.bytes);
      for (int i = 0; i < shape.values(); ++i) {
        const int plane = i % (shape.levels * shape.channels);
        const int cell = i / (shape.levels * shape.channels);
        const int level = plane / shape.channels;
        const int channel = plane % shape.channels;
        expected[Offset(shape, to, count, {grid, level, channel, cell})] =
            source.floats[Offset(shape, from, 1, {0, level, channel, cell})];
      }
    }
    ASSERT_EQ(Join(job), Values(expected, job.joined_dtype).floats) << "trial " << trial;
  }
}

TEST_P(JoinTest, AWarpFollowsTheGridsAxesAndBringsInZeros) {
  Affine3 forward;
  forward.m[0][3] = 2;
  EXPECT_THAT(Warped(Axes::kYX, forward), ElementsAre(2, 3, 0, 5, 6, 0));
  EXPECT_THAT(Warped(Axes::kXY, forward), ElementsAre(4, 5, 6, 0, 0, 0));
  forward.m[0][3] = -0.5;
  EXPECT_THAT(Warped(Axes::kYX, forward), ElementsAre(0.75, 1.75, 2.75, 3, 4.75, 5.75));
  forward.m[0][3] = 1e12;
  EXPECT_THAT(Warped(Axes::kYX, forward), testing::Each(0));
}

TEST_P(JoinTest, AWarpTurnsAboutTheOriginAndTakesACellForItsLowCorner) {
  Affine3 quarter_turn;
  quarter_turn.m = {{{0, -1, 0, 0}, {1, 0, 0, 0}, {0, 0, 1, 7}}};
  EXPECT_THAT(Warped(Axes::kYX, quarter_turn), Pointwise(FloatNear(1e-6F), {3, 6, 0, 2, 5, 0}));
}

TEST_P(JoinTest, FlagsWhatIsNotFiniteOrOverflows) {
  JoinJob job = OnePlane({0, 0, 0, 0, 0, 7e4});
  Join(job);
  EXPECT_EQ(flags_.overflow + flags_.non_finite, 0);
  job.joined_dtype = DType::kFloat16;
  Join(job);
  EXPECT_EQ(flags_.overflow, 1);
  Join(OnePlane({0, std::numeric_limits<float>::infinity(), 0, 0, 0, 0}));
  EXPECT_EQ(flags_.non_finite, 1);
}

}  // namespace
}  // namespace bevserve

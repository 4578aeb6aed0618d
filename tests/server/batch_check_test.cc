#include "server/runtime/batch_check.h"

#include <cmath>
#include <functional>
#include <limits>
#include <numeric>

#include "server/device/backend.h"
#include "tests/server/fake_gpu_workspace.h"
#include "tests/support/status.h"

namespace bevserve {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;

constexpr int kWidth = 256;  // of a row, in and out

// Turns a batch's inputs into its outputs, in place. Returns false if it cannot take that size.
using Function = std::function<bool(std::span<float> batch, int size)>;

class FunctionSession final : public Session {
 public:
  explicit FunctionSession(Function function) : function_(std::move(function)) {}

  absl::StatusOr<std::vector<TensorSpec>> DescribeInputs() override {
    return std::vector<TensorSpec>();
  }
  absl::StatusOr<std::vector<TensorSpec>> Probe(std::span<const BoundTensor> inputs) override {
    const auto size = static_cast<int>(inputs[0].spec.shape[0]);
    std::vector<float> zeros(size * kWidth);
    if (!function_(zeros, size)) return absl::InternalError("no such shape");
    return std::vector{inputs[0].spec};
  }
  absl::Status Run(std::span<const BoundTensor> inputs,
                   std::span<const BoundTensor> outputs) override {
    const auto size = static_cast<int>(inputs[0].spec.shape[0]);
    std::copy_n(inputs[0].data, inputs[0].spec.bytes(), outputs[0].data);
    function_(std::span(reinterpret_cast<float*>(outputs[0].data), size * kWidth), size);
    return absl::OkStatus();
  }

 private:
  Function function_;
};

enum class Device : uint8_t { kCpu, kGpu };

absl::StatusOr<CheckedBatchSizes> Check(Device device, Function function,
                                        const std::vector<int>& requested = {}) {
  std::unique_ptr<Workspace> workspace =
      Must(MakeCpuBackend()->CreateWorkspace(/*on_host=*/true, Priority::kLow));
  if (device == Device::kGpu) workspace = std::make_unique<FakeGpuWorkspace>();
  BatchRunner runner = Must(BatchRunner::Create(
      std::move(workspace), std::make_unique<FunctionSession>(std::move(function)),
      {{"x", kBevFloat32, {1, kWidth}}}, RowsForBatchCheck(requested, device == Device::kCpu)));
  return ChooseBatchSizes(runner, std::array{SyntheticInput{.low = -2, .high = 2}}, requested);
}

bool Identity(std::span<float> /*batch*/, int /*size*/) { return true; }

// As a Swin's windows are after tracing: it cuts any batch into six parts, and reorders each. That
// is right only if each part is one image. Constant images would not show it.
bool TracedAtSix(std::span<float> batch, int /*size*/) {
  const size_t part = batch.size() / 6;
  for (size_t i = 0; i < 6; ++i) std::ranges::reverse(batch.subspan(i * part, part));
  return true;
}

// As attention across cameras, or batch normalisation in training mode, does.
bool MixesRows(std::span<float> batch, int /*size*/) {
  const float mean = std::accumulate(batch.begin(), batch.end(), 0.F) / batch.size();
  for (float& value : batch) value -= mean;
  return true;
}

// A relative error of `error` in every value, whose signs depend on the batch size.
Function RoundsBySize(float error) {
  return [error](std::span<float> batch, int size) {
    for (size_t i = 0; i < batch.size(); ++i)
      batch[i] *= i % kWidth / size % 2 == 0 ? 1 + error : 1 - error;
    return true;
  };
}

TEST(BatchCheckTest, ASoundNetworkKeepsItsSizes) {
  const CheckedBatchSizes gpu = Must(Check(Device::kGpu, Identity));
  EXPECT_THAT(gpu.sizes, ElementsAre(1, 2, 4, 6, 8, 12, 18, 24));
  EXPECT_THAT(gpu.warnings, IsEmpty());
  EXPECT_THAT(Must(Check(Device::kGpu, Identity, {9, 1, 3, 9})).sizes, ElementsAre(1, 3, 9));
}

TEST(BatchCheckTest, OnACpuASoundNetworkIsComparedAtOneOtherSize) {
  int largest = 0;
  const CheckedBatchSizes checked = Must(Check(Device::kCpu, [&](std::span<float>, int size) {
    largest = std::max(largest, size);
    return true;
  }));
  EXPECT_THAT(checked.sizes, ElementsAre(1));
  EXPECT_THAT(checked.warnings, IsEmpty());
  EXPECT_EQ(largest, 2);
}

TEST(BatchCheckTest, AGpusRoundingPassesButALargerErrorDoesNot) {
  EXPECT_THAT(Must(Check(Device::kGpu, RoundsBySize(5e-3F))).sizes, testing::SizeIs(8));
  EXPECT_THAT(Check(Device::kGpu, RoundsBySize(5e-2F)), IsRefused("between batch sizes 1 and 2"));
  EXPECT_THAT(Check(Device::kCpu, RoundsBySize(5e-3F)), IsRefused("between batch sizes 1 and 2"));
}

TEST(BatchCheckTest, ANetworkThatAmplifiesRoundingGetsMoreRoom) {
  const auto sensitive = [](std::span<float> batch, int size) {
    RoundsBySize(5e-4F)(batch, size);
    for (float& value : batch) value = std::sin(100 * value);
    return true;
  };
  EXPECT_THAT(Must(Check(Device::kGpu, sensitive)).sizes, testing::SizeIs(8));
}

TEST(BatchCheckTest, AWrongNetworkIsRefusedUnlessTheUserChoseOneSize) {
  for (const Device device : {Device::kCpu, Device::kGpu}) {
    for (const auto function : {TracedAtSix, MixesRows}) {
      EXPECT_THAT(Check(device, function), IsRefused("cannot tell which batch size is right"));
      EXPECT_THAT(Check(device, function, {6, 12}), IsRefused("give `batch` one number"));
      EXPECT_THAT(Must(Check(device, function, {6})).sizes, ElementsAre(6));
    }
  }
}

TEST(BatchCheckTest, AnOutputThatDependsOnItsPlaceIsRefused) {
  const auto by_place = [](std::span<float> batch, int /*size*/) {
    for (float& value : batch.subspan(kWidth)) value += 1;
    return true;
  };
  EXPECT_THAT(Check(Device::kGpu, by_place, {1, 2}), IsRefused("at batch size 2, a sample's"));
}

TEST(BatchCheckTest, TheDefaultDropsWrongSizesAndAListNamesTheRightOnes) {
  const auto mixes_above_four = [](std::span<float> batch, int size) {
    return size <= 4 || MixesRows(batch, size);
  };
  const CheckedBatchSizes checked = Must(Check(Device::kGpu, mixes_above_four));
  EXPECT_THAT(checked.sizes, ElementsAre(1, 2, 4));
  EXPECT_THAT(checked.warnings, ElementsAre(HasSubstr("1, 2, 4, because at batch size 6")));
  EXPECT_THAT(Check(Device::kGpu, mixes_above_four, {1, 4, 6}), IsRefused("`batch: [1, 4]`"));
}

TEST(BatchCheckTest, ACpuLeavesItsDefaultSizeIfOnlyThatIsWrong) {
  const CheckedBatchSizes checked = Must(Check(Device::kCpu, [](std::span<float> batch, int size) {
    if (size == 1) std::ranges::reverse(batch);
    return true;
  }));
  EXPECT_THAT(checked.sizes, ElementsAre(2));
  EXPECT_THAT(checked.warnings, ElementsAre(HasSubstr("between batch sizes 1 and 2")));
}

TEST(BatchCheckTest, SizesThatDoNotRunAreLeftOutOfTheDefault) {
  const auto only = [](int wanted) {
    return [wanted](std::span<float>, int size) { return size == wanted; };
  };
  const auto whole_rigs = [](std::span<float>, int size) { return size % 6 == 0; };
  EXPECT_THAT(Must(Check(Device::kGpu, whole_rigs)).sizes, ElementsAre(6, 12, 18, 24));
  EXPECT_THAT(Check(Device::kGpu, whole_rigs, {4, 6}),
              FailsWith(absl::StatusCode::kInternal, "given fp32 [4, 256]: no such shape"));
  EXPECT_THAT(Must(Check(Device::kCpu, only(1))).sizes, ElementsAre(1));
  EXPECT_THAT(Check(Device::kCpu, only(4)), IsRefused("`batch: 4`"));
  EXPECT_THAT(Check(Device::kCpu, only(5)), FailsWith(absl::StatusCode::kInternal, "[1, 256]"));
}

TEST(BatchCheckTest, NanCannotHideADifference) {
  static constexpr float kNan = std::numeric_limits<float>::quiet_NaN();
  const auto all = [](std::span<float> batch, int /*size*/) {
    std::ranges::fill(batch, kNan);
    return true;
  };
  const auto first_of_two = [](std::span<float> batch, int size) {
    for (int row = 0; size == 2 && row < size; ++row) batch[row * kWidth] = kNan;
    return true;
  };
  EXPECT_THAT(Check(Device::kCpu, all), IsRefused("all NaN or infinity"));
  EXPECT_THAT(Check(Device::kCpu, first_of_two, {1, 2}), IsRefused("where it has NaN"));
}

}  // namespace
}  // namespace bevserve

#include "server/runtime/network.h"

#include <array>
#include <future>
#include <optional>
#include <span>

#include "server/runtime/batcher.h"
#include "tests/server/fake_gpu_workspace.h"
#include "tests/server/gated_backend.h"
#include "tests/server/warm_network.h"
#include "tests/support/status.h"

namespace bevserve {
namespace {

using Rows = std::vector<float>;
using testing::ElementsAre;

// Doubles one number a row, and notes each batch that it is given.
class Doubler final : public Session {
 public:
  Doubler(Gate& gate, std::vector<Rows>& batches) : gate_(gate), batches_(batches) {}

  absl::StatusOr<std::vector<TensorSpec>> DescribeInputs() override {
    return std::vector<TensorSpec>();
  }
  absl::StatusOr<std::vector<TensorSpec>> Probe(std::span<const BoundTensor> inputs) override {
    return std::vector{inputs[0].spec};
  }
  absl::Status Run(std::span<const BoundTensor> inputs,
                   std::span<const BoundTensor> outputs) override {
    const std::span rows(reinterpret_cast<const float*>(inputs[0].data), inputs[0].spec.shape[0]);
    batches_.emplace_back(rows.begin(), rows.end());
    std::ranges::transform(rows, reinterpret_cast<float*>(outputs[0].data),
                           [](float value) { return 2 * value; });
    return gate_.Pass();
  }

 private:
  Gate& gate_;
  std::vector<Rows>& batches_;
};

// Has two outputs, which both repeat the input. It leaves a negative number's rows unwritten.
class Skipper final : public Session {
 public:
  absl::StatusOr<std::vector<TensorSpec>> DescribeInputs() override {
    return std::vector<TensorSpec>();
  }
  absl::StatusOr<std::vector<TensorSpec>> Probe(std::span<const BoundTensor> inputs) override {
    return std::vector{inputs[0].spec, inputs[0].spec};
  }
  absl::Status Run(std::span<const BoundTensor> inputs,
                   std::span<const BoundTensor> outputs) override {
    const std::span rows(reinterpret_cast<const float*>(inputs[0].data), inputs[0].spec.shape[0]);
    for (const BoundTensor& output : outputs) {
      for (size_t row = 0; row < rows.size(); ++row) {
        if (rows[row] > 0) reinterpret_cast<float*>(output.data)[row] = rows[row];
      }
    }
    return absl::OkStatus();
  }
};

NetworkRows RowsOf(const Rows& in, std::span<Rows> outs) {
  NetworkRows rows{static_cast<int>(in.size()), {reinterpret_cast<const std::byte*>(in.data())}};
  for (Rows& out : outs) rows.outputs.push_back(reinterpret_cast<std::byte*>(out.data()));
  return rows;
}

class NetworkTest : public testing::Test {
 protected:
  void Start(std::vector<int> batch_sizes) {
    network_ = Must(WarmNetwork(std::make_unique<FakeGpuWorkspace>(),
                                std::make_unique<Doubler>(gate_, batches_),
                                {{"x", kBevFloat32, {1}}}, std::move(batch_sizes)));
    warm_up_ = std::exchange(batches_, {});
  }

  absl::StatusOr<Rows> Run(const Rows& in) {
    Rows out(in.size());
    const NetworkRows rows = RowsOf(in, std::span(&out, 1));
    BEV_RETURN_IF_ERROR(network_->RunAsync(std::array{&rows}));
    return out;
  }

  Gate gate_;
  std::vector<Rows> warm_up_;
  std::vector<Rows> batches_;
  std::unique_ptr<Network> network_;
};

TEST_F(NetworkTest, EveryBatchSizeIsWarmBeforeTheFirstCaller) {
  Start({2, 4, 1});
  EXPECT_THAT(warm_up_, testing::IsSupersetOf({Rows(4), Rows(2), Rows(1)}));
  EXPECT_EQ(warm_up_.front(), Rows(4));
}

TEST_F(NetworkTest, ALoneCallerIsPaddedWithZerosNotOldRows) {
  Start({1, 4});
  Must(Run({5, 6, 7, 8}));
  EXPECT_THAT(Must(Run({1, 2})), ElementsAre(2, 4));
  EXPECT_THAT(batches_.back(), ElementsAre(1, 2, 0, 0));
}

TEST_F(NetworkTest, NeitherANewBufferNorAFailedCallersRowsReachThePadding) {
  Start({4});
  EXPECT_THAT(warm_up_, testing::Each(Rows(4)));
  gate_.FailNext(absl::InternalError("a bad run"));
  EXPECT_FALSE(Run({5, 6, 7, 8}).ok());
  Must(Run({1}));
  EXPECT_THAT(batches_.back(), ElementsAre(1, 0, 0, 0));
}

TEST(NetworkOutputTest, WhatARuntimeLeavesUnwrittenIsZeroNotAnEarlierCallers) {
  const std::unique_ptr<Network> network =
      Must(WarmNetwork(std::make_unique<FakeGpuWorkspace>(), std::make_unique<Skipper>(),
                       {{"x", kBevFloat32, {1}}}, {2, 4}));
  const auto run = [&](const Rows& rows) {
    std::array outputs{Rows(rows.size(), 99), Rows(rows.size(), 99)};
    const NetworkRows call = RowsOf(rows, outputs);
    Must(network->RunAsync(std::array{&call}));
    return outputs;
  };
  EXPECT_THAT(run({-1, -1, -1, -1}), testing::Each(Rows(4)));
  EXPECT_THAT(run({5, 6, 7, 8}), testing::Each(Rows{5, 6, 7, 8}));
  EXPECT_THAT(run({1, -1}), testing::Each(Rows{1, 0}));
  EXPECT_THAT(run({1, 2, 3, 4, -1, -1, -1}), testing::Each(Rows{1, 2, 3, 4, 0, 0, 0}));
}

TEST_F(NetworkTest, MoreRowsThanTheLargestBatchRunInParts) {
  Start({3});
  EXPECT_THAT(Must(Run({1, 2, 3, 4, 5, 6, 7})), ElementsAre(2, 4, 6, 8, 10, 12, 14));
  EXPECT_THAT(batches_, ElementsAre(Rows{1, 2, 3}, Rows{4, 5, 6}, Rows{7, 0, 0}));
}

// The work before it has not ended until the gate lets it.
class GatedEvent final : public CpuEvent {
 public:
  explicit GatedEvent(Gate& gate) : gate_(gate) {}
  absl::Status Wait() const override { return gate_.Pass(); }

 private:
  Gate& gate_;
};

class BatcherTest : public NetworkTest {
 protected:
  using Answer = std::future<absl::StatusOr<Rows>>;

  void StartBatcher(std::vector<int> batch_sizes) {
    Start(std::move(batch_sizes));
    const auto answer = [](const Batcher::Batch& batch, const absl::Status& status) {
      for (const std::unique_ptr<Batcher::Call>& each : batch) {
        auto& call = static_cast<Call&>(*each);
        call.answer.set_value(status.ok() ? absl::StatusOr<Rows>(call.out) : status);
      }
    };
    batcher_ = std::make_unique<Batcher>(
        *network_,
        Batcher::Options{{std::make_unique<GatedEvent>(gpu_), std::make_unique<CpuEvent>()},
                         absl::OkStatus,
                         answer});
  }

  Answer Submit(const Rows& in, bool may_share = true) {
    auto call = std::make_unique<Call>();
    call->in = call->out = in;
    call->rows = RowsOf(call->in, std::span(&call->out, 1));
    call->may_share = may_share;
    call->ready = call->done = &call->event;
    Answer answer = call->answer.get_future();
    Batcher::Batch calls;
    calls.push_back(std::move(call));
    batcher_->Submit(std::move(calls));
    return answer;
  }

  // The first caller is held in its run while the others come, in order.
  std::vector<Answer> Crowd(const std::vector<Rows>& callers) {
    gate_.Shut();
    std::vector<Answer> answers;
    for (const Rows& rows : callers) {
      answers.push_back(Submit(rows));
      gate_.AwaitHeld(1);
    }
    return answers;
  }

  void Drain() {
    gate_.Open();
    gpu_.Open();
    batcher_.reset();
  }

  Gate gpu_;  // for the end of the first batch, and of every second one after it

 private:
  struct Call final : Batcher::Call {
    Rows in;
    Rows out;
    CpuEvent event;
    std::promise<absl::StatusOr<Rows>> answer;
  };

  std::unique_ptr<Batcher> batcher_;
};

TEST_F(BatcherTest, WaitingCallersShareARunAndGetTheirOwnRows) {
  StartBatcher({1, 2, 4});
  std::vector<Answer> answers = Crowd({{1}, {2, 3}, {4}, {5, 6}});
  Drain();
  const std::array<Rows, 4> expected{{{2}, {4, 6}, {8}, {10, 12}}};
  for (size_t i = 0; i < expected.size(); ++i) EXPECT_EQ(Must(answers[i].get()), expected[i]);
  EXPECT_THAT(batches_, ElementsAre(Rows{1}, Rows{2, 3, 4, 0}, Rows{5, 6}));
}

TEST_F(BatcherTest, AFixedBatchNeverMixesCallers) {
  StartBatcher({2});
  Crowd({{1}, {2}, {3}});
  Drain();
  EXPECT_THAT(batches_, ElementsAre(Rows{1, 0}, Rows{2, 0}, Rows{3, 0}));
}

TEST_F(BatcherTest, ACallThatMayNotShareRunsAlone) {
  StartBatcher({1, 2, 4});
  Crowd({{1}, {2}});
  Submit({3}, /*may_share=*/false);
  Submit({4});
  Submit({5});
  Drain();
  EXPECT_THAT(batches_, ElementsAre(Rows{1}, Rows{2}, Rows{3}, Rows{4, 5}));
}

TEST_F(BatcherTest, OnAGpuOneMoreRunIsEnqueuedAndTheRestWaitToShareTheNext) {
  StartBatcher({1, 2});
  gpu_.Shut();
  Must(Submit({1}).get());
  Must(Submit({2}).get());
  gpu_.AwaitHeld(1);
  Submit({3});
  Submit({4});
  Drain();
  EXPECT_THAT(batches_, ElementsAre(Rows{1}, Rows{2}, Rows{3, 4}));
}

TEST_F(BatcherTest, AFailedRunSparesTheCallersThatWait) {
  StartBatcher({1, 2});
  std::vector<Answer> answers = Crowd({{1}, {2}});
  gate_.FailNext(absl::InternalError("a bad run"));
  Drain();
  EXPECT_THAT(answers[0].get(), FailsWith(absl::StatusCode::kInternal, "a bad run"));
  EXPECT_THAT(Must(answers[1].get()), ElementsAre(4));
}

}  // namespace
}  // namespace bevserve

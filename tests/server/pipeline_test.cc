#include <array>
#include <thread>

#include "common/codec/decode.h"
#include "server/core/failure.h"
#include "tests/server/camera_frames.h"
#include "tests/server/pipeline_fixture.h"

namespace bevserve {
namespace {

using absl::StatusCode;

class PipelineTest : public PipelineFixture {
 protected:
  static std::vector<Job> Batch(int frames) {
    std::vector<Job> jobs(frames);
    for (Job& job : jobs) job = {.frame = PointFrame(1), .done = [](const auto& /*result*/) {}};
    return jobs;
  }

  // Occupies the only slot until the gate opens.
  void StartAndHoldOneFrame(PipelineOptions options) {
    options.lanes = options.slots_per_lane = 1;
    Start(options);
    gate_.Shut();
    Submit({PointFrame(1)});
    gate_.AwaitHeld(1);
  }
};
INSTANTIATE_FOR_CPU_AND_CUDA(PipelineTest);
INSTANTIATE_TEST_SUITE_P(Emulated, PipelineTest, testing::Values(kEmulatedGpu));

TEST_P(PipelineTest, EachCallerGetsItsOwnGrid) {
  Start({.lanes = 3, .threads = 3});
  std::vector<std::jthread> callers(6);
  for (int caller = 0; caller < 6; ++caller) {
    callers[caller] = std::jthread([&, caller] {
      for (int i = 0; i < 150; ++i) {
        const auto value = static_cast<float>(1000 * caller + i + 1);
        const FrameResult result = Must(Submit({PointFrame(value, i % 90)}).get());
        ASSERT_EQ(ValueAt(result.outputs[0].data, 10 + i % 90), value);
      }
    });
  }
}

TEST_P(PipelineTest, EachCallerGetsItsOwnGridFromASharedEncoder) {
  Start({.lanes = 3, .threads = 3});
  const CameraFrames frames(*pipeline_->backends()[0]);
  std::vector<std::jthread> callers(6);
  for (int caller = 0; caller < 6; ++caller) {
    callers[caller] = std::jthread([&, caller] {
      for (int i = 0; i < 20; ++i) {
        const auto grey = static_cast<uint8_t>(40 * caller + 2 * i);
        frames.Check(grey, Must(Submit({frames.Make(grey, 0.1 * (i % 15))}).get()));
      }
    });
  }
}

TEST_P(PipelineTest, FramesThatWaitForANetworkHoldNoSlotAndThenShareItsBatches) {
  Start({.lanes = 1, .slots_per_lane = 1});
  CameraFrames frames(*pipeline_->backends()[0]);
  frames.encoder_gate().Shut();
  std::vector<Answer> answers;
  for (int i = 0; i < 5; ++i) {
    answers.push_back(Submit({frames.Make(10 * i, 0)}));
    frames.encoder_gate().AwaitHeld(1);
  }
  while (pipeline_->stats().queue.frames > 0) std::this_thread::yield();
  EXPECT_EQ(ValueAt(Must(Submit({PointFrame(7)}).get()).outputs[0].data, 10), 7);
  frames.encoder_gate().Open();
  for (int i = 0; i < 5; ++i) {
    const FrameResult result = Must(answers[i].get());
    frames.Check(10 * i, result);
    EXPECT_EQ(result.encoder_batch_frames, i == 0 ? 1 : 4);
  }
}

TEST_P(PipelineTest, EverySlotOfEveryLaneHoldsAFrameAtOnce) {
  Start({.lanes = 2, .slots_per_lane = 2});
  gate_.Shut();
  std::vector<Job> jobs = Batch(5);
  Must(pipeline_->TrySubmit(jobs));
  gate_.AwaitHeld(4);
  const PipelineStats stats = pipeline_->stats();
  EXPECT_EQ(stats.queue.frames, 1);
  EXPECT_THAT(stats.lanes, testing::Each(testing::Field(&LaneStats::busy_slots, 2)));
}

TEST_P(PipelineTest, AFullQueueRefusesAWholeBatchAndSaysWhenThereIsRoom) {
  StartAndHoldOneFrame({.queue = {.frames = 3}});
  std::vector<Job> first = Batch(2);
  std::vector<Job> second = Batch(2);
  Must(pipeline_->TrySubmit(first));
  std::promise<void> room;
  EXPECT_THAT(pipeline_->TrySubmit(second, {.on_room = [&] { room.set_value(); }}),
              FailsWith(StatusCode::kResourceExhausted, "queue"));
  EXPECT_EQ(pipeline_->stats().outputs.reserved_bytes, 3 * kGridBytes);
  gate_.Open();
  room.get_future().wait();
  EXPECT_TRUE(pipeline_->TrySubmit(second).ok());
  pipeline_.reset();
}

TEST_P(PipelineTest, TheQueueIsBoundedInBytesToo) {
  StartAndHoldOneFrame({.queue = {.input_bytes = 12}});
  Submit({PointFrame(1)});
  std::vector<Job> jobs = Batch(1);
  EXPECT_THAT(pipeline_->TrySubmit(jobs), FailsWith(StatusCode::kResourceExhausted, "8 bytes"));
}

TEST_P(PipelineTest, WhatCanNeverFitIsInvalidRatherThanBusy) {
  Start({.queue = {.frames = 4}, .output_bytes = 2 * kGridBytes});
  std::vector<Job> three = Batch(3);
  std::vector<Job> five = Batch(5);
  EXPECT_THAT(pipeline_->TrySubmit(three), IsRefused("--output-pool-mib"));
  EXPECT_THAT(pipeline_->TrySubmit(five), IsRefused("the queue holds 4"));
}

TEST_P(PipelineTest, AFrameWaitsForWorkingMemoryInTheQueueAndNotInASlot) {
  Start({.lanes = 1});
  Job job{PointFrame(1)};
  Must(pipeline_->Prepare(job));
  const int64_t bytes = job.needs.host_bytes;
  Start({.lanes = 2, .queue = {.work_bytes = 2 * bytes}});
  gate_.Shut();
  std::array answers{Submit({PointFrame(1)}), Submit({PointFrame(1)}), Submit({PointFrame(1)})};
  gate_.AwaitHeld(2);
  while (pipeline_->stats().queue.waiting_for_memory == 0) std::this_thread::yield();
  EXPECT_EQ(pipeline_->stats().queue.work_bytes, 2 * bytes);
  gate_.Open();
  for (Answer& answer : answers) EXPECT_EQ(ValueAt(Must(answer.get()).outputs[0].data, 10), 1);
  EXPECT_THAT(pipeline_->stats().queue, testing::FieldsAre(0, 0, 0, 0, 0));
}

TEST_P(PipelineTest, AnUnreadReplyHoldsItsBytesButNoLane) {
  Start({.lanes = 1, .slots_per_lane = 1, .output_bytes = 2 * kGridBytes});
  const absl::Cord first = Must(Submit({PointFrame(1)}).get()).outputs[0].data;
  absl::Cord second = Must(Submit({PointFrame(2)}).get()).outputs[0].data;
  std::vector<Job> third = Batch(1);
  std::promise<void> room;
  EXPECT_THAT(pipeline_->TrySubmit(third, {.on_room = [&] { room.set_value(); }}),
              FailsWith(StatusCode::kResourceExhausted, "not yet read"));
  second.Clear();
  room.get_future().wait();
  EXPECT_EQ(ValueAt(Must(Submit({PointFrame(3)}).get()).outputs[0].data, 10), 3);
  pipeline_.reset();
  EXPECT_EQ(ValueAt(first, 10), 1);  // it outlives the pipeline
}

TEST_P(PipelineTest, ExpiredAndCancelledFramesNeverRun) {
  StartAndHoldOneFrame({});
  const int runs = gate_.runs();
  const auto cancelled = std::make_shared<std::atomic<bool>>(false);
  Answer late = Submit({.frame = PointFrame(1), .deadline = Clock::now()});
  Answer unwanted = Submit({.frame = PointFrame(1), .cancelled = cancelled});
  *cancelled = true;
  gate_.Open();
  EXPECT_EQ(late.get().status().code(), StatusCode::kDeadlineExceeded);
  EXPECT_EQ(unwanted.get().status().code(), StatusCode::kCancelled);
  EXPECT_EQ(gate_.runs(), runs);
}

TEST_P(PipelineTest, AFailedFrameReturnsItsBytesAndLeavesNoPlan) {
  Start({.lanes = 1, .slots_per_lane = 1});
  gate_.FailNext(absl::ResourceExhaustedError("out of memory"));
  EXPECT_THAT(Submit({PointFrame(1)}).get(), FailsWith(StatusCode::kResourceExhausted, "memory"));
  EXPECT_EQ(pipeline_->stats().outputs.reserved_bytes, 0);
  EXPECT_FALSE(Must(Submit({PointFrame(1)}).get()).plan_cached);
  EXPECT_TRUE(Must(Submit({PointFrame(1)}).get()).plan_cached);
}

TEST_P(PipelineTest, AJpegThatEndsEarlyFailsEvenIfTheDeviceTakesIt) {
  pipeline_ = Must(Pipeline::Create(MakeGpuOrEmulation(),
                                    {.threads = 3, .steps = WithTrustingJpegEngines(gate_)}));
  constexpr ImageSize kSize{100, 90};
  const auto send = [&](const std::string& file) {
    const SourceImage image{{nullptr, kSize, int64_t{3} * kSize.width}, {.resized = {1, 1}}};
    return Submit({ColourFrame({ImageEncoding::kJpeg, image, {absl::Cord(file)}})}).get();
  };
  const std::string file = MakeGreyJpeg(kSize, 99);
  EXPECT_EQ(Must(send(file)).jpegs_on_device, 1);
  for (size_t lost = 3; lost < file.size(); ++lost) {
    EXPECT_THAT(send(file.substr(0, file.size() - lost) + "\xFF\xD9"),
                IsRefused("image of cameras[0]"))
        << lost;
  }
  gate_.SkipJpegs();
  EXPECT_EQ(Must(send(file)).jpegs_on_host, 1);
  gate_.RefuseJpegs();
  EXPECT_EQ(Must(send(file)).jpegs_on_host, 1);
}

TEST_P(PipelineTest, AStatusCodeAloneDoesNotEndTheProcess) {
  Start({.on_device_lost = [](const absl::Status& cause) { ADD_FAILURE() << cause; }});
  gate_.FailNext(absl::UnavailableError("not the device's fault"));
  EXPECT_EQ(Submit({PointFrame(1)}).get().status().code(), StatusCode::kUnavailable);
  EXPECT_TRUE(Submit({PointFrame(1)}).get().ok());
}

TEST_P(PipelineTest, ReportsALostDevice) {
  absl::Status reported;
  Start({.on_device_lost = [&](const absl::Status& cause) { reported = cause; }});
  gate_.FailNext(Fail(Failure::kDeviceLost, "fell off the bus"));
  EXPECT_EQ(Submit({PointFrame(1)}).get().status().code(), StatusCode::kUnavailable);
  EXPECT_THAT(reported, FailsWith(StatusCode::kUnavailable, "fell off the bus"));
}

TEST_P(PipelineTest, AHungSlotsFrameIsAnsweredOnceAndSoAreThoseBehindIt) {
  Start({.lanes = 1, .slots_per_lane = 1, .lane_timeout_seconds = 0.01});
  gate_.Shut();
  std::vector<Job> jobs = Batch(2);
  std::array answers{Listen(jobs[0]), Listen(jobs[1])};
  Must(pipeline_->TrySubmit(jobs));
  for (Answer& answer : answers)
    EXPECT_THAT(answer.get(), FailsWith(StatusCode::kUnavailable, "hung"));
  jobs = Batch(1);
  EXPECT_THAT(pipeline_->TrySubmit(jobs), FailsWith(StatusCode::kUnavailable, "hung"));
  gate_.Open();
  pipeline_.reset();  // a second answer would throw
}

TEST_P(PipelineTest, APoliteClientIsServedBeforeAGreedyOnesBacklog) {
  StartAndHoldOneFrame({});
  std::string order;
  const auto submit = [&](char client, int frames) {
    std::vector<Job> jobs = Batch(frames);
    for (Job& job : jobs) job.done = [&order, client](const auto& /*result*/) { order += client; };
    Must(pipeline_->TrySubmit(jobs, {.sender = {"host", {client}}}));
  };
  submit('g', 5);
  submit('p', 2);
  gate_.Open();
  pipeline_.reset();
  EXPECT_EQ(order, "gpgpggg");
}

TEST_P(PipelineTest, FramesGoToWhicheverDeviceIsFreeAndEachHasItsOwnPlans) {
  Gate other;
  Backends backends;
  for (Gate* gate : {&gate_, &other}) backends.push_back(MakeGatedBackend(GetParam(), *gate));
  pipeline_ = Must(Pipeline::Create(std::move(backends), {.lanes = 1, .slots_per_lane = 1}));
  gate_.Shut();
  other.Shut();
  std::array answers{Submit({PointFrame(1)}), Submit({PointFrame(2)})};
  gate_.AwaitHeld(1);
  other.AwaitHeld(1);

  other.Open();
  const int runs = other.runs();
  for (int i = 0; i < 5; ++i) EXPECT_TRUE(Must(Submit({PointFrame(3)}).get()).plan_cached);
  EXPECT_EQ(other.runs(), runs + 5);
  gate_.Open();
  EXPECT_EQ(ValueAt(Must(answers[0].get()).outputs[0].data, 10), 1);
  EXPECT_EQ(ValueAt(Must(answers[1].get()).outputs[0].data, 10), 2);
  EXPECT_EQ(pipeline_->stats().plans.plans, 2);
  EXPECT_EQ(pipeline_->stats().lanes.size(), 2);
  pipeline_.reset();
}

TEST_P(PipelineTest, AnswersWhatItAdmittedBeforeItStops) {
  StartAndHoldOneFrame({});
  Answer queued = Submit({PointFrame(7)});
  gate_.Open();
  pipeline_.reset();
  EXPECT_EQ(ValueAt(Must(queued.get()).outputs[0].data, 10), 7);
}

TEST_P(PipelineTest, DoesNotStartOnADeviceThatComputesWrongly) {
  gate_.Corrupt();
  EXPECT_THAT(Pipeline::Create(MakeGpuOrEmulation(), {}),
              FailsWith(StatusCode::kInternal, "self-test failed"));
}

}  // namespace
}  // namespace bevserve

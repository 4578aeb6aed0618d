// The C++ client against a real server in this process, whose lanes the tests can hold.
#include "client/cpp/client.h"

#include <unistd.h>

#include <array>
#include <thread>

#include "absl/strings/str_replace.h"
#include "client/cpp/boxes.h"
#include "client/cpp/shared_memory.h"
#include "client/cpp/tensor.h"
#include "server/frontend/rpc_server.h"
#include "server/loading/models_file.h"
#include "tests/client/tracked_model.h"
#include "tests/server/pipeline_fixture.h"

namespace bevserve {
namespace {

using absl::StatusCode;
using client::StatusOf;

// The grid of PipelineFixture::PointFrame().
constexpr std::string_view kModels = R"(
models:
  - {name: row, input_size: [1, 1], stride: 1, depth: [10, 11, 1],
     grid: {x_range: [0, 1024, 1], y_range: [0, 1, 1], z_range: [0, 2, 2]}}
  - {name: consecutive, input_size: [1, 1], stride: 1, depth: [10, 11, 1], channels: 1,
     grid: {x_range: [0, 64, 1], y_range: [0, 1, 1], z_range: [0, 2, 2]}, history: {frames: 3}}
  - {name: spaced, input_size: [1, 1], stride: 1, depth: [10, 11, 1], channels: 1,
     grid: {x_range: [0, 64, 1], y_range: [0, 1, 1], z_range: [0, 2, 2]},
     history: {frames: 2, spacing_seconds: 0.3}})";

v1::Frame Message(float value, std::optional<double> forward = {}) {
  v1::Frame frame;
  constexpr std::array<int64_t, 4> kShape{1, 1, 1, 1};
  *frame.add_inputs() = Must(client::MakeTensor("depth", kShape, std::array{1.0F}));
  *frame.add_inputs() = Must(client::MakeTensor("features", kShape, std::array{value}));
  if (!forward) return frame;
  v1::Camera& camera = *frame.mutable_rig()->add_cameras();
  camera.set_name("front");
  camera.set_width(1);
  camera.set_height(1);
  for (const double k : {1, 0, 0, 0, 1, 0, 0, 0, 1}) camera.add_intrinsics(k);
  for (const auto& row : Pose({0.5 + *forward, 0.4, 1.5}).m) {
    camera.mutable_camera_to_ego()->Add(row.begin(), row.end());
  }
  return frame;
}

class ClientTest : public PipelineFixture {
 protected:
  client::Client Serve(PipelineOptions options = {}) {
    Start(std::move(options));
    metrics_ = std::make_unique<Metrics>(models_.models(), *pipeline_);
    server_ = Must(RpcServer::Start({"127.0.0.1", 0}, {}, models_, *pipeline_, *metrics_));
    return client::Client(server_->address().ToString(), {.retries = 0});
  }

  // Another server at the same address.
  void Restart(const RpcOptions& options = {}) {
    const Address address = server_->address();
    server_.reset();
    server_ = Must(RpcServer::Start(address, options, models_, *pipeline_, *metrics_));
  }

  client::Client Patient() const {
    return client::Client(server_->address().ToString(), {.retries = 100});
  }

  void TearDown() override {
    PipelineFixture::TearDown();
    server_.reset();
    pipeline_.reset();
  }

  static std::unique_ptr<client::Stream> Open(const client::Client& client, v1::StreamMode mode,
                                              std::string_view model = "row") {
    v1::StreamSettings settings;
    settings.set_model(model);
    settings.set_mode(mode);
    return client.OpenStream(settings);
  }

  static v1::FrameResult Next(client::Stream& stream, int64_t sequence) {
    const v1::InferStreamResponse response =
        Must(stream.Read()).value_or(v1::InferStreamResponse());
    EXPECT_EQ(response.sequence(), sequence);
    return response.result();
  }

  static float ValueIn(const v1::FrameResult& result, int cell) {
    Must(StatusOf(result));
    return Must(client::ToFloats(result.outputs(0))).at(cell);
  }

  template <typename Condition>
  static void Await(Condition condition) {
    while (!condition()) std::this_thread::yield();
  }

  void AwaitMetric(const std::string& line) const {
    Await([&] { return metrics_->Scrape().find(line + "\n") != std::string::npos; });
  }

  ModelRegistry models_{Must(ParseModels(kModels))};
  std::unique_ptr<Metrics> metrics_;
  std::unique_ptr<RpcServer> server_;
};
INSTANTIATE_FOR_CPU_AND_CUDA(ClientTest);

TEST_P(ClientTest, ReturnsAFramesResultOrItsError) {
  const client::Client client = Serve();
  EXPECT_EQ(ValueIn(Must(client.InferFrame("row", Message(5, 2))), 12), 5);
  EXPECT_THAT(client.InferFrame("row", Message(5)),
              FailsWith(StatusCode::kFailedPrecondition, "rig"));
  EXPECT_THAT(client.InferFrame("other", Message(5, 0)), FailsWith(StatusCode::kNotFound, "other"));
  EXPECT_EQ(Must(client.ListModels()).models(0).name(), "row");
}

TEST_P(ClientTest, PassesOnTheTraceContextOfTheThreadThatCalls) {
  struct Recorder final : Tracer {
    std::string Record(const TraceContext& parent, const AnsweredFrame& /*frame*/) override {
      return parents.emplace_back(parent.traceparent);
    }
    std::vector<std::string> parents;
  } recorder;
  Serve();
  server_ = Must(RpcServer::Start({"127.0.0.1", 0}, {}, models_, *pipeline_, *metrics_, &recorder));
  std::string current = "of the call";
  const client::Client client(server_->address().ToString(), {.trace_context = [&](auto& headers) {
                                headers["traceparent"] = current;
                              }});
  Must(client.InferFrame("row", Message(5, 2)));
  current = "of the stream";
  const auto stream = Open(client, v1::STREAM_MODE_LOSSLESS);
  current = "of later work";
  Must(client::Exchange(*stream, Message(5, 2)));
  EXPECT_THAT(recorder.parents, testing::ElementsAre("of the call", "of the stream"));
}

TEST_P(ClientTest, ALosslessStreamWaitsForRoomAndKeepsItsOrder) {
  const client::Client client = Serve({.queue = {.frames = 1}, .output_bytes = 64 * kGridBytes});
  std::vector<std::jthread> streams(4);
  for (std::jthread& thread : streams) {
    thread = std::jthread([&] {
      const auto stream = Open(client, v1::STREAM_MODE_LOSSLESS);
      const std::jthread writer([&] {
        for (int i = 0; i < 200; ++i)
          EXPECT_TRUE(stream->Write(Message(static_cast<float>(i + 1), i)));
        stream->Close();
      });
      for (int i = 0; i < 200; ++i) EXPECT_EQ(ValueIn(Next(*stream, i), 10 + i), i + 1);
      EXPECT_FALSE(Must(stream->Read()).has_value());
    });
  }
}

TEST_P(ClientTest, ALiveStreamDropsWaitingFramesButKeepsTheirCalibration) {
  const auto stream = Open(Serve(), v1::STREAM_MODE_LIVE);
  gate_.Shut();
  // Two frames are sent. The third brings a new rig, and the client drops it for the fourth, and
  // that for the fifth.
  for (const v1::Frame& frame :
       {Message(1, 0), Message(2), Message(3, 7), Message(4), Message(5)}) {
    ASSERT_TRUE(stream->Write(frame));
  }
  AwaitMetric(R"(bevserve_frames_total{code="ABORTED",model="row"} 2)");
  gate_.Open();
  EXPECT_EQ(ValueIn(Next(*stream, 0), 10), 1);
  EXPECT_EQ(ValueIn(Next(*stream, 1), 10), 2);
  EXPECT_THAT(StatusOf(Next(*stream, 2)),
              FailsWith(StatusCode::kAborted, "by the client for a newer frame"));
  EXPECT_THAT(StatusOf(Next(*stream, 3)),
              FailsWith(StatusCode::kAborted, "by the client for a newer frame"));
  EXPECT_EQ(ValueIn(Next(*stream, 4), 17), 5);
}

TEST_P(ClientTest, AnAbandonedStreamGivesEverythingBack) {
  const client::Client client = Serve({.lanes = 1, .slots_per_lane = 1});
  auto stream = Open(client, v1::STREAM_MODE_LOSSLESS);
  gate_.Shut();
  const int runs = gate_.runs();
  for (int i = 0; i < 20; ++i) ASSERT_TRUE(stream->Write(Message(1, 0)));
  gate_.AwaitHeld(1);
  Await([&] { return pipeline_->stats().queue.frames == 7; });  // the rest of its window
  stream.reset();
  AwaitMetric(R"(bevserve_calls_total{code="CANCELLED",method="InferStream",model="row"} 1)");
  gate_.Open();
  AwaitMetric("bevserve_output_leased_bytes 0");
  EXPECT_EQ(gate_.runs(), runs + 1);
}

TEST_P(ClientTest, AStreamSaysWhyItEnded) {
  const auto stream = Open(Serve(), v1::STREAM_MODE_LOSSLESS, "other");
  EXPECT_THAT(stream->Read(), FailsWith(StatusCode::kNotFound, "settings.model"));
  EXPECT_FALSE(stream->Write(Message(1, 0)));
}

TEST_P(ClientTest, AStreamResumesWithItsCalibrationAndUnansweredFrames) {
  Serve({.lanes = 1, .slots_per_lane = 1});
  const auto stream = Open(Patient(), v1::STREAM_MODE_LOSSLESS);
  ASSERT_TRUE(stream->Write(Message(1, 7)));
  EXPECT_EQ(ValueIn(Next(*stream, 0), 17), 1);
  gate_.Shut();
  for (const v1::Frame& frame : {Message(2), Message(3, 9), Message(4)})
    ASSERT_TRUE(stream->Write(frame));
  gate_.AwaitHeld(1);
  server_->Stop(/*grace_seconds=*/0);
  gate_.Open();
  Restart();
  ASSERT_TRUE(stream->Write(Message(5)));
  stream->Close();
  EXPECT_EQ(ValueIn(Next(*stream, 1), 17), 2);
  for (int i = 2; i < 5; ++i) EXPECT_EQ(ValueIn(Next(*stream, i), 19), i + 1);
  EXPECT_FALSE(Must(stream->Read()).has_value());
}

TEST_P(ClientTest, AStreamOutlivesItsConnectionsAge) {
  Serve();
  Restart({.stall_seconds = 2, .connection_age_seconds = 0.01});
  const auto stream = Open(Patient(), v1::STREAM_MODE_LOSSLESS);
  ASSERT_TRUE(stream->Write(Message(1, 3)));
  EXPECT_EQ(ValueIn(Next(*stream, 0), 13), 1);
  AwaitMetric(R"(bevserve_calls_total{code="UNAVAILABLE",method="InferStream",model="row"} 1)");
  ASSERT_TRUE(stream->Write(Message(2)));
  EXPECT_EQ(ValueIn(Next(*stream, 1), 13), 2);
}

TEST_P(ClientTest, AStreamGivesUpOnceItsRetriesAreSpent) {
  Serve();
  const auto stream =
      Open(client::Client(server_->address().ToString(), {.retries = 2}), v1::STREAM_MODE_LOSSLESS);
  server_.reset();
  EXPECT_EQ(stream->Read().status().code(), StatusCode::kUnavailable);
}

TEST_P(ClientTest, ABusyServerRefusesABatchAtOnce) {
  const client::Client client = Serve({.lanes = 1, .slots_per_lane = 1, .queue = {.frames = 1}});
  gate_.Shut();
  Submit({PointFrame(1)});
  gate_.AwaitHeld(1);
  Submit({PointFrame(1)});
  EXPECT_THAT(client.InferFrame("row", Message(1, 0)),
              FailsWith(StatusCode::kResourceExhausted, "busy"));
}

// At 10 Hz, and a metre further on each time. The rig comes with the first frame, and changes a
// little with the fifth, which moves the camera's point to the next cell.
std::vector<v1::Frame> Drive() {
  std::vector<v1::Frame> frames;
  for (int i = 0; i < 12; ++i) {
    v1::Frame& frame = frames.emplace_back(Message(static_cast<float>(i + 1)));
    if (i == 0 || i == 4) *frame.mutable_rig() = Message(0, i == 0 ? 20 : 20.75).rig();
    frame.set_timestamp_ns(int64_t{100'000'000} * (i + 1));
    v1::EgoMotion& motion = *frame.mutable_ego_motion();
    for (const double value : {1, 0, 0, i, 0, 1, 0, 0, 0, 0, 1, 0})
      motion.add_reference_to_world(value);
    v1::CameraEgoPose& exposure = *motion.add_cameras();
    exposure.set_camera("front");
    *exposure.mutable_ego_to_world() = motion.reference_to_world();
  }
  return frames;
}

// What must not depend on which server answered.
std::string Essentials(const v1::FrameResult& result) {
  std::string text = absl::StrCat("status ", result.status().code(), ", cells");
  for (const v1::Tensor& output : result.outputs()) {
    const std::vector<float> values = Must(client::ToFloats(output));
    for (size_t i = 0; i < values.size(); ++i) {
      if (values[i] != 0) absl::StrAppend(&text, " ", i, "=", values[i]);
    }
  }
  absl::StrAppend(&text, ", earlier");
  for (const v1::EarlierFrame& earlier : result.history().frames())
    absl::StrAppend(&text, " ", earlier.missing() ? "missing" : absl::StrCat(earlier.sequence()));
  for (const v1::Warning& warning : result.warnings())
    absl::StrAppend(&text, ", ", v1::WarningCode_Name(warning.code()));
  return text;
}

class ClientHistoryTest : public ClientTest {
 protected:
  std::unique_ptr<client::Stream> OpenJoined(std::string_view model,
                                             v1::StreamMode mode = v1::STREAM_MODE_LOSSLESS) const {
    v1::StreamSettings settings;
    settings.set_model(model);
    settings.set_mode(mode);
    settings.add_outputs()->set_name("joined_grid");
    return Patient().OpenStream(settings);
  }

  void Replace(const RpcOptions& options = {}) {
    server_->Stop(/*grace_seconds=*/0);
    Restart(options);
  }

  // Sends one frame at a time, and replaces the server before each of these.
  std::vector<std::string> Answers(std::string_view model, const std::vector<v1::Frame>& frames,
                                   const std::vector<int>& breaks = {},
                                   v1::StreamMode mode = v1::STREAM_MODE_LOSSLESS) {
    const auto stream = OpenJoined(model, mode);
    std::vector<std::string> answers;
    for (int i = 0; i < std::ssize(frames); ++i) {
      if (std::ranges::count(breaks, i) > 0) Replace();
      EXPECT_TRUE(stream->Write(frames[i]));
      answers.push_back(Essentials(Next(*stream, i)));
    }
    stream->Close();
    EXPECT_FALSE(Must(stream->Read()).has_value());
    return answers;
  }
};
INSTANTIATE_FOR_CPU_AND_CUDA(ClientHistoryTest);

TEST_P(ClientHistoryTest, AnswersAcrossRestartsAreThoseOfAnUnbrokenStream) {
  Serve();
  const std::vector<std::string> consecutive = Answers("consecutive", Drive());
  EXPECT_EQ(consecutive[6], "status 0, cells 31=7 94=6 157=5 219=4, earlier 5 4 3");
  EXPECT_EQ(Answers("consecutive", Drive(), {1, 6, 7, 11}), consecutive);
  const std::vector<std::string> spaced = Answers("spaced", Drive());
  EXPECT_THAT(spaced[9], testing::EndsWith("earlier 6 3"));
  EXPECT_EQ(Answers("spaced", Drive(), {2, 9, 10}), spaced);
}

TEST_P(ClientHistoryTest, UnansweredFramesFollowTheRebuiltHistory) {
  Serve();
  const std::vector<v1::Frame> frames = Drive();
  const std::vector<std::string> unbroken = Answers("spaced", frames);
  const auto stream = OpenJoined("spaced");
  for (int i = 0; i < 8; ++i) Must(client::Exchange(*stream, frames[i]));
  Replace();
  for (int i = 8; i < 12; ++i) ASSERT_TRUE(stream->Write(frames[i]));
  stream->Close();
  for (int i = 8; i < 12; ++i) EXPECT_EQ(Essentials(Next(*stream, i)), unbroken[i]);
  EXPECT_FALSE(Must(stream->Read()).has_value());
}

TEST_P(ClientHistoryTest, FailedFramesLeaveTheSameGapAndTheirRigStillCounts) {
  Serve();
  std::vector<v1::Frame> frames = Drive();
  for (const int failing : {4, 5}) frames[failing].clear_inputs();
  const std::vector<std::string> unbroken = Answers("consecutive", frames);
  EXPECT_THAT(unbroken[7], testing::EndsWith("earlier 6 3 2, WARNING_CODE_HISTORY_GAP"));
  EXPECT_EQ(Answers("consecutive", frames, {6, 7}), unbroken);
}

TEST_P(ClientHistoryTest, AResetOnAFrameThatFailedStillCounts) {
  Serve();
  std::vector<v1::Frame> frames = Drive();
  frames[6].clear_inputs();
  frames[6].set_reset_history(true);
  const std::vector<std::string> unbroken = Answers("consecutive", frames);
  EXPECT_THAT(unbroken[7], testing::HasSubstr("earlier missing missing missing"));
  EXPECT_EQ(Answers("consecutive", frames, {7, 9}), unbroken);
}

TEST_P(ClientHistoryTest, FramesInSharedMemoryAreRebuiltFromCopies) {
  Serve();
  const std::vector<std::string> unbroken = Answers("consecutive", Drive());
  const RpcOptions options{.shared_memory_socket = absl::StrCat("/tmp/client_test.", getpid())};
  Replace(options);
  const auto stream = OpenJoined("consecutive");
  std::vector<v1::Frame> frames = Drive();
  for (const int first : {0, 6}) {
    // Each frame overwrites the one before, and the region goes with its server.
    const auto memory = Must(client::SharedMemory::Open(options.shared_memory_socket, 1 << 16));
    for (int i = first; i < first + 6; ++i) {
      Must(memory.Adopt(frames[i]));
      v1::FrameResult result = Must(client::Exchange(*stream, frames[i]));
      Must(memory.Resolve(result));
      EXPECT_EQ(Essentials(result), unbroken[i]);
    }
    Replace(options);
  }
}

TEST_P(ClientHistoryTest, AHistoryThatTheNewServerRefusesEndsTheStream) {
  Serve();
  const auto stream = OpenJoined("consecutive");
  const std::vector<v1::Frame> frames = Drive();
  for (int i = 0; i < 4; ++i) Must(client::Exchange(*stream, frames[i]));
  const Address address = server_->address();
  server_->Stop(/*grace_seconds=*/0);
  server_.reset();
  const ModelRegistry deeper(
      Must(ParseModels(absl::StrReplaceAll(kModels, {{"[10, 11, 1]", "[10, 12, 1]"}}))));
  const auto other = Must(RpcServer::Start(address, {}, deeper, *pipeline_, *metrics_));
  EXPECT_THAT(client::Exchange(*stream, frames[4]),
              IsRefused("the history could not be rebuilt from frame 1"));
}

TEST_P(ClientHistoryTest, ALiveStreamStartsAgainAndSaysSo) {
  Serve();
  const std::vector<std::string> answers =
      Answers("consecutive", Drive(), {6}, v1::STREAM_MODE_LIVE);
  EXPECT_THAT(answers[6],
              testing::EndsWith("earlier missing missing missing, WARNING_CODE_HISTORY_RESET"));
  EXPECT_THAT(answers[7], testing::EndsWith("earlier 6 missing missing"));
}

TEST_P(ClientHistoryTest, TracksGoOnAcrossRestarts) {
  Serve();
  const Model plain = *Must(models_.Find("row"));
  models_.Replace({std::make_shared<Model>(WithOneTrackedCar(plain, *pipeline_->backends()[0]))});
  for (const v1::StreamMode mode : {v1::STREAM_MODE_LOSSLESS, v1::STREAM_MODE_LIVE}) {
    v1::StreamSettings settings;
    settings.set_model("row");
    settings.set_mode(mode);
    for (const char* name : {"boxes", "tracks"}) settings.add_outputs()->set_name(name);
    const auto stream = Patient().OpenStream(settings);
    int64_t time_ns = 0;
    // Each frame goes to a new server. One with no x fails, and asks for a reset.
    const auto id_at = [&](std::optional<float> x) -> int64_t {
      Replace();
      v1::Frame frame = Message(x.value_or(NAN), 0);
      frame.mutable_rig()->set_stationary(true);
      frame.set_timestamp_ns(time_ns += 100'000'000);
      frame.set_reset_history(!x);
      const absl::StatusOr<v1::FrameResult> result = client::Exchange(*stream, frame);
      if (!result.ok()) return -1;
      const client::DetectedBox car = Must(client::ReadBoxes(*result)).at(0);
      EXPECT_EQ(Transform(Must(client::GridToWorld(*result)), car).centre.x, x);
      return car.track;
    };
    EXPECT_THAT(
        (std::array{id_at(1), id_at(2), id_at(50), id_at(3), id_at({}), id_at(3), id_at(3)}),
        testing::ElementsAre(0, 0, 1, 0, -1, 2, 2));
  }
}

}  // namespace
}  // namespace bevserve

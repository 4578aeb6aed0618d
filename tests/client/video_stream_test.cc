// Which video packets a stream sends, on a channel whose calls the tests answer and break.
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <condition_variable>
#include <deque>
#include <mutex>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "client/cpp/kept_video.h"
#include "client/cpp/resuming_stream.h"
#include "client/cpp/video.h"

namespace bevserve::client {
namespace {

using namespace std::string_literals;
using testing::ElementsAre;

// H.264's units. Each slice starts a picture, and each PPS starts with its id.
const std::string sps = "\0\0\1\x67S"s;
const std::string pps_0 = "\0\0\1\x68\x80"s;
const std::string pps_1 = "\0\0\1\x68\x40"s;
const std::string idr = "\0\0\1\x65\x80"s;
const std::string delta = "\0\0\1\x41\x80"s;

v1::Frame VideoFrame(int index, const std::string& data) {
  v1::Frame frame;
  frame.mutable_rig()->add_cameras()->set_name("front");
  *frame.add_inputs() = MakeVideoPacket("front", v1::ENCODING_H264, absl::Cord(data), index);
  return frame;
}

// Every fourth is a key frame, and only the first has parameter sets.
v1::Frame VideoFrame(int index) {
  return VideoFrame(index, index == 0 ? sps + pps_0 + idr : index % 4 == 0 ? idr : delta);
}

std::string IndicesIn(const v1::Frame& frame) {
  return absl::StrJoin(frame.inputs(), " ", [](std::string* out, const v1::Tensor& input) {
    absl::StrAppend(out, input.packet_index());
  });
}

// It answers each frame as the reader asks, with the indices of its packets as the id.
class EchoChannel final : public Channel {
 public:
  struct Wire {
    std::mutex mutex;  // guards all below
    std::condition_variable changed;
    std::deque<v1::Frame> unanswered;
    std::vector<std::string> history_only;  // the ids of those frames
    std::string first_packet;               // of the current call
    int frames_to_rebuild = 0;
    double server_seconds = 0;
    bool is_broken = false;
  };

  explicit EchoChannel(Wire& wire) : wire_(wire) {}

  Ending Infer(const v1::InferRequest& /*request*/, v1::InferResponse& /*response*/,
               Deadline /*deadline*/) const override {
    return {absl::UnimplementedError("")};
  }
  Ending ListModels(v1::ListModelsResponse& /*response*/, Deadline /*deadline*/) const override {
    return {absl::UnimplementedError("")};
  }
  absl::StatusOr<std::unique_ptr<StreamCall>> OpenStream(const Headers& /*trace*/) const override {
    const std::scoped_lock lock(wire_.mutex);
    wire_.unanswered.clear();
    wire_.first_packet.clear();
    wire_.is_broken = false;
    return std::make_unique<Call>(wire_);
  }
  Headers TraceHeaders() const override { return {}; }

 private:
  class Call final : public StreamCall {
   public:
    explicit Call(Wire& wire) : wire_(wire) {}

    bool Write(const v1::InferStreamRequest& request) override {
      const std::scoped_lock lock(wire_.mutex);
      if (request.has_frame()) wire_.unanswered.push_back(request.frame());
      if (wire_.first_packet.empty() && request.frame().inputs_size() > 0)
        wire_.first_packet = std::string(request.frame().inputs(0).data());
      wire_.changed.notify_all();
      return !wire_.is_broken;
    }

    bool Read(v1::InferStreamResponse& response) override {
      std::unique_lock lock(wire_.mutex);
      wire_.changed.wait(lock, [&] { return wire_.is_broken || !wire_.unanswered.empty(); });
      if (wire_.is_broken) return false;
      const v1::Frame& frame = wire_.unanswered.front();
      v1::FrameResult& result = *response.mutable_result();
      result.set_id(IndicesIn(frame));
      result.set_server_seconds(wire_.server_seconds);
      if (frame.dropped())
        result.mutable_status()->set_code(static_cast<int>(absl::StatusCode::kAborted));
      if (frame.history_only()) wire_.history_only.push_back(result.id());
      if (wire_.frames_to_rebuild > 0)
        result.mutable_history()->set_frames_to_rebuild(wire_.frames_to_rebuild);
      wire_.unanswered.pop_front();
      return true;
    }

    void WritesDone() override {}
    void Cancel() override {}
    Ending Finish() override { return {absl::UnavailableError("gone"), /*worth_retrying=*/true}; }

   private:
    Wire& wire_;
  };

  Wire& wire_;
};

class VideoStreamTest : public testing::Test {
 protected:
  void Open(v1::StreamMode mode) {
    v1::StreamSettings settings;
    settings.set_mode(mode);
    stream_ = OpenResumingStream(std::make_shared<EchoChannel>(wire_), settings, /*retries=*/8);
  }

  void Break() {
    const std::scoped_lock lock(wire_.mutex);
    wire_.is_broken = true;
  }

  // Writes these frames, and then reads their results.
  std::vector<v1::FrameResult> Send(int first, int last) {
    for (int i = first; i <= last; ++i) stream_->Write(VideoFrame(i));
    std::vector<v1::FrameResult> results;
    for (int i = first; i <= last; ++i)
      results.push_back(stream_->Read().value().value_or(v1::InferStreamResponse()).result());
    return results;
  }

  std::string SentWith(int index) { return Send(index, index)[0].id(); }

  EchoChannel::Wire wire_;
  std::unique_ptr<Stream> stream_;
};

TEST_F(VideoStreamTest, ANewCallStartsAtTheLastKeyFrameWithItsParameterSets) {
  for (const v1::StreamMode mode : {v1::STREAM_MODE_LOSSLESS, v1::STREAM_MODE_LIVE}) {
    Open(mode);
    for (int i = 0; i < 6; ++i) EXPECT_EQ(SentWith(i), absl::StrCat(i));
    Break();
    EXPECT_EQ(SentWith(6), "4 5 6");
    EXPECT_EQ(wire_.first_packet, absl::StrCat(sps, pps_0, idr));
    EXPECT_EQ(SentWith(7), "7");
    stream_.reset();
  }
}

TEST_F(VideoStreamTest, AHistoryIsRebuiltFromTheKeyFrameBeforeIt) {
  wire_.frames_to_rebuild = 3;
  Open(v1::STREAM_MODE_LOSSLESS);
  Send(0, 8);
  Break();
  EXPECT_EQ(SentWith(9), "9");
  EXPECT_THAT(wire_.history_only, ElementsAre("4 5 6", "7", "8"));
}

TEST_F(VideoStreamTest, ALiveStreamSendsTheDroppedPacketsThatAreStillNeeded) {
  Open(v1::STREAM_MODE_LIVE);
  std::vector<std::string> sent;
  for (const v1::FrameResult& result : Send(0, 6)) sent.push_back(result.id());
  EXPECT_THAT(sent, ElementsAre("0", "1", "", "", "", "", "4 5 6"));
}

TEST_F(VideoStreamTest, ALiveStreamOnASlowLinkSkipsToAKeyFrame) {
  wire_.server_seconds = -100;  // which makes each frame seem to spend that long on the link
  Open(v1::STREAM_MODE_LIVE);
  SentWith(0);
  Break();
  const v1::FrameResult skipped = Send(1, 1)[0];
  EXPECT_TRUE(absl::IsAborted(StatusOf(skipped)));
  EXPECT_THAT(skipped.status().needs_key_frame(), ElementsAre("front"));
  EXPECT_EQ(SentWith(4), "4");
}

TEST(KeptVideoTest, PastEitherBoundItForgetsUpToAKeyFrame) {
  const auto resent = [](int count, const std::string& filler) {
    KeptVideo video;
    v1::Frame frame;
    for (int i = 0; i < count; ++i)
      video.Add(i, frame = VideoFrame(i, (i == 0 ? idr : delta) + filler));
    return video.EarlierFor(count - 1, frame).packets.size();
  };
  EXPECT_EQ(resent(1000, ""), 999U);
  EXPECT_EQ(resent(1001, ""), 0U);
  const std::string quarter(KeptVideo::kMostBytes / 4, 'x');
  EXPECT_EQ(resent(3, quarter), 2U);
  EXPECT_EQ(resent(4, quarter), 0U);
}

TEST(ParameterSetsTest, AKeyFrameGetsTheLatestOfEach) {
  ParameterSets sets;
  const auto completed = [&](const std::string& data) {
    v1::Tensor packet = VideoFrame(0, data).inputs(0);
    sets.Complete(packet);
    return std::string(packet.data());
  };
  EXPECT_EQ(completed(sps + pps_0 + idr), sps + pps_0 + idr);
  EXPECT_EQ(completed(pps_1 + pps_0 + "new" + delta), pps_1 + pps_0 + "new" + delta);
  EXPECT_EQ(completed(idr), sps + pps_0 + "new" + pps_1 + idr);
  const std::string other_encoder = sps + "new" + pps_0 + idr;
  EXPECT_EQ(completed(other_encoder), other_encoder);
  EXPECT_EQ(completed(idr), other_encoder);
}

TEST(SplitVideoTest, EachPictureHasItsSlicesAndTheUnitsAroundThem) {
  const std::string second_slice = "\0\0\1\x65\x40"s;
  const std::string end = "\0\0\1\x0A"s;
  const std::string file =
      sps + delta + pps_0 + idr + second_slice + pps_1 + delta + end + idr + sps;
  EXPECT_THAT(SplitVideo(v1::ENCODING_H264, file),
              ElementsAre(sps + pps_0 + idr + second_slice, pps_1 + delta + end, idr));
}

}  // namespace
}  // namespace bevserve::client

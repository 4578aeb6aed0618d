// Each reader must take a damaged input or refuse it with a printable reason, and never crash.
// $BEVSERVE_FUZZ_ROUNDS and $BEVSERVE_FUZZ_SEED make a longer or another run.
#include <google/protobuf/io/zero_copy_stream_impl_lite.h>

#include <array>
#include <cstdlib>
#include <future>

#include "absl/strings/escaping.h"
#include "bevserve/v1/service.pb.h"
#include "client/cpp/npy.h"
#include "client/cpp/tensor.h"
#include "common/codec/decode.h"
#include "common/rig_json.h"
#include "common/rig_reader.h"
#include "server/exec/pipeline.h"
#include "server/frontend/rpc/message_limits.h"
#include "server/frontend/v1/request_reader.h"
#include "server/loading/models_file.h"
#include "server/model/registry.h"
#include "server/validation/validate.h"
#include "server/video/packet_checker.h"
#include "tests/fuzz/mutate.h"
#include "tests/support/gpu.h"
#include "tests/support/status.h"

namespace bevserve {
namespace {

constexpr std::string_view kModels = R"(
models:
  - {name: small, preset: surround, input_size: [16, 32], stride: 8, depth: [1, 9, 2], cameras: [a, b],
     mean: [1, 2, 3], grid: {x_range: [-8, 8, 1], y_range: [-8, 8, 2], z_range: [-4, 4, 4]}}
  - name: other
    preset: bevfusion
    depth_spacing: log
    resize_scale: 0.4
)";

constexpr std::string_view kRig = R"({"cameras": [
  {"name": "a", "width": 64, "height": 48, "intrinsics": [[50, 0, 32], [0, 50, 24], [0, 0, 1]],
   "camera_to_ego": [[0, 0, 1, 0.3], [-1, 0, 0, 0.1], [0, -1, 0, 1.2], [0, 0, 0, 1]],
   "distortion": {"model": "plumb_bob", "coefficients": [-0.2, 0.05, 0, 0, 0]}},
  {"name": "b", "width": 64, "height": 48, "intrinsics": [50, 0, 32, 0, 50, 24, 0, 0, 1],
   "camera_to_ego": [0, 0, -1, 0.3, 1, 0, 0, 0.1, 0, -1, 0, 1.2], "image_to_input": [0.5, 0, 0, 0, 0.5, -8]}],
  "ego_to_grid": [1, 0, 0, 0, 0, 1, 0, 0, 0, 0, 1, 0]})";

int64_t Setting(const char* name, int64_t usual) {
  const char* text = std::getenv(name);
  return text == nullptr ? usual : std::stoll(text);
}

// A run that never gets past the first check, or never meets one, has tested nothing.
template <typename Attempt>
void Fuzz(Attempt attempt) {
  Mutator mutator(Setting("BEVSERVE_FUZZ_SEED", 1));
  const int64_t rounds = Setting("BEVSERVE_FUZZ_ROUNDS", 5000);
  int64_t taken = 0;
  for (int64_t round = 0; round < rounds; ++round) {
    const absl::Status status = attempt(mutator);
    taken += status.ok() ? 1 : 0;
    ASSERT_FALSE(absl::IsInternal(status) || absl::IsUnavailable(status))
        << round << ": " << status;
    ASSERT_EQ(status.ok(), status.message().empty()) << round;
    ASSERT_EQ(status.message().find_first_of("\n\r\x1B"), std::string::npos)
        << round << ": " << status;
  }
  EXPECT_GT(taken, rounds / 200);
  EXPECT_LT(taken, rounds * 9 / 10);
}

v1::Tensor Ones(std::string_view name, const std::vector<int64_t>& shape) {
  return Must(
      client::MakeTensor(name, shape, std::vector<float>(Must(client::CountElements(shape)), 1)));
}

v1::Frame GoodFrame(bool images) {
  v1::Frame frame;
  *frame.mutable_rig() = Must(ParseRigJson(kRig));
  if (!images) {
    *frame.add_inputs() = Ones("depth", {2, 4, 2, 4});
    *frame.add_inputs() = Ones("features", {2, 2, 4, 8});
    return frame;
  }
  const auto add = [&](const char* camera, v1::Encoding encoding, const std::string& data) {
    v1::Tensor& image = *frame.add_inputs();
    image.set_name("image");
    image.set_camera(camera);
    image.set_encoding(encoding);
    image.set_data(data);
  };
  add("a", v1::ENCODING_JPEG, MakeGreyJpeg({64, 48}, 80));
  add("b", v1::ENCODING_NV12, std::string(32 * 24, 'x'));
  return frame;
}

class RequestFuzz : public testing::TestWithParam<std::string> {
 protected:
  void SetUp() override {
    if (GetParam() == "cuda") {
      SKIP_WITHOUT_GPU();
    }
    pipeline_ =
        Must(Pipeline::Create(GetParam() == "cuda" ? Must(MakeCudaBackend({})) : MakeCpuBackend(),
                              {.lanes = 1, .slots_per_lane = 1, .threads = 1}));
  }

  // What passes validation is run too, since only running shows that it should not have.
  absl::Status Serve(const v1::Frame& message) {
    std::vector<Job> jobs(1);
    BEV_ASSIGN_OR_RETURN(const Request request, RequestReader().Read(message, model_));
    BEV_ASSIGN_OR_RETURN(jobs[0].frame, Validate(request, {OutputChoice()}));
    std::promise<absl::Status> promise;
    std::future<absl::Status> answer = promise.get_future();
    jobs[0].done = [promise = std::move(promise)](const auto& result) mutable {
      promise.set_value(result.status());
    };
    BEV_RETURN_IF_ERROR(pipeline_->TrySubmit(jobs));
    return answer.get();
  }

  const ModelHandle model_ = Must(ModelRegistry(Must(ParseModels(kModels))).Find("small"));
  const std::array<v1::Frame, 2> seeds_{GoodFrame(false), GoodFrame(true)};
  std::unique_ptr<Pipeline> pipeline_;
};
INSTANTIATE_FOR_CPU_AND_CUDA(RequestFuzz);

TEST_P(RequestFuzz, Fields) {
  for (const v1::Frame& seed : seeds_) Must(Serve(seed));
  Fuzz([&](Mutator& mutator) {
    v1::Frame frame = seeds_[mutator.Below(2)];
    for (size_t edits = 1 + mutator.Below(3); edits > 0; --edits) mutator.Field(frame);
    return Serve(frame);
  });
}

TEST_P(RequestFuzz, Bytes) {
  Fuzz([&](Mutator& mutator) -> absl::Status {
    const std::string bytes = mutator.Bytes(seeds_[mutator.Below(2)].SerializeAsString());
    google::protobuf::io::ArrayInputStream stream(bytes.data(), static_cast<int>(bytes.size()),
                                                  100);
    const absl::Status limits = CheckMessageLimits(stream, *v1::Frame::descriptor());
    v1::Frame frame;
    if (!frame.ParseFromString(bytes)) return Invalid("not a frame");
    EXPECT_TRUE(limits.ok()) << limits;
    return Serve(frame);
  });
}

// The headers of three pictures of two slices each, from x264 and x265.
TEST(VideoFuzz, Headers) {
  const std::vector<std::pair<VideoCodec, std::array<const char*, 3>>> videos{
      {VideoCodec::kH264,
       {"0000016764000aacb2084d3502020140000003004000000503c489920000000168ebc04b2c8b0000"
        "016588843ae25e2383ec00000165122210ebd6a0c3fd",
        "000001419a38f81f886b9372000001411268e3e07e21af93",
        "000001419a52784210c8734000000141126949e1084321cd"}},
      {VideoCodec::kH265,
       {"00000140010c01ffff01600000030090000003000003001e92809000000001420101016000000300"
        "90000003000003001ea0208105964aabcae6a040402080000003008000000504000000014401c171"
        "a2120000012801af056856ddef6e000001280130f056856570ef",
        "0000010201d0097e10c609500000010201610097e10c6095",
        "0000010201d011ffd4441825000001020161011ffd444182"}}};
  Fuzz([&](Mutator& mutator) -> absl::Status {
    const auto& [codec, packets] = videos[mutator.Below(videos.size())];
    const size_t damaged = mutator.Below(packets.size());
    PacketChecker checker;
    absl::Status first_error;
    for (size_t i = 0; i < packets.size(); ++i) {
      std::string packet;
      EXPECT_TRUE(absl::HexStringToBytes(packets[i], &packet));
      const auto checked = checker.Check(codec, static_cast<int64_t>(i),
                                         i == damaged ? mutator.Bytes(packet) : packet);
      EXPECT_TRUE(checked.ok() || i >= damaged) << checked.status();
      first_error.Update(checked.status());
      const std::optional<CodedPicture> picture = checked.value_or(std::nullopt);
      if (!picture) continue;
      const VideoFormat& format = picture->format;
      EXPECT_TRUE(first_error.ok() || picture->is_key);
      EXPECT_TRUE(format.size.width > 0 && format.size.height > 0);
      EXPECT_LE(format.left + format.size.width, format.decoder.coded.width);
      EXPECT_LE(format.top + format.size.height, format.decoder.coded.height);
    }
    return first_error;
  });
}

TEST(FileFuzz, Npy) {
  const std::string seed = Must(client::FormatNpy(Ones("x", {2, 3, 4})));
  Fuzz([&](Mutator& mutator) -> absl::Status {
    BEV_ASSIGN_OR_RETURN(const client::Array array, client::ParseNpy(mutator.Bytes(seed)));
    EXPECT_EQ(std::ssize(array.values), Must(client::CountElements(array.shape)));
    return absl::OkStatus();
  });
}

TEST(FileFuzz, Rig) {
  Fuzz([&](Mutator& mutator) -> absl::Status {
    BEV_ASSIGN_OR_RETURN(const v1::Rig rig, ParseRigJson(mutator.Bytes(std::string(kRig))));
    return ReadRig(rig).status();
  });
}

TEST(FileFuzz, Models) {
  Fuzz([&](Mutator& mutator) { return ParseModels(mutator.Bytes(std::string(kModels))).status(); });
}

}  // namespace
}  // namespace bevserve

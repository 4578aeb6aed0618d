// The clients of soak.py: they send bevdet-r50 frames, reconnect often, and check every reply.
// usage: soak_client TARGET SAMPLE_DIR. Each line of input, "CLIENTS FRAMES", is a round, and is
// answered with "RIGHT WRONG LOST".
#include <atomic>
#include <iostream>
#include <random>
#include <thread>

#include "absl/crc/crc32c.h"
#include "benchmarks/workload.h"
#include "client/cpp/client.h"
#include "client/cpp/tensor.h"
#include "common/read_file.h"
#include "common/rig_json.h"
#include "common/rig_reader.h"
#include "kernels/cpu/pool.h"
#include "proto/transport.h"

namespace bevserve::bench {
namespace {

constexpr std::string_view kModel = "bevdet-r50";
// Taken in turn, more calibrations than the plan cache keeps on trial, so that each is built anew.
constexpr int kCases = 251;
constexpr int kFramesPerConnection = 50;

absl::crc32c_t Checksum(const absl::Cord& data) {
  absl::crc32c_t crc{0};
  for (const std::string_view chunk : data.Chunks()) crc = absl::ExtendCrc32c(crc, chunk);
  return crc;
}

struct Case {
  v1::Frame frame;
  absl::crc32c_t expected;
};

// Small whole numbers add up exactly in any order, so the CPU's grid is the GPU's to the bit.
absl::StatusOr<v1::Tensor> WholeNumbers(std::string_view name, const std::vector<int64_t>& shape,
                                        std::mt19937& random) {
  BEV_ASSIGN_OR_RETURN(const int64_t count, client::CountElements(shape));
  std::vector<float> values(count);
  for (float& value : values) value = static_cast<float>(random() % 4);
  return client::MakeTensor(name, shape, values, v1::DATA_TYPE_FP16);
}

absl::StatusOr<Case> MakeCase(const ViewTransform& view, v1::Rig message, int seed,
                              cpu::ThreadPool& threads) {
  std::mt19937 random(seed);
  for (v1::Camera& camera : *message.mutable_cameras()) {
    camera.set_camera_to_ego(
        3, camera.camera_to_ego(3) + std::uniform_real_distribution(-0.4, 0.4)(random));
  }
  BEV_ASSIGN_OR_RETURN(const Rig rig, ReadRig(message));
  BEV_ASSIGN_OR_RETURN(const Projection projection, MakeProjection(view, rig));
  const auto [n, d, h, w] = projection.shape;
  v1::Frame frame;
  *frame.mutable_rig() = std::move(message);
  BEV_ASSIGN_OR_RETURN(*frame.add_inputs(), WholeNumbers("depth", {n, d, h, w}, random));
  BEV_ASSIGN_OR_RETURN(*frame.add_inputs(), WholeNumbers("features", {n, h, w, kChannels}, random));
  const std::string depth(frame.inputs(0).data());
  const std::string features(frame.inputs(1).data());
  constexpr DType kHalf = DType::kFloat16;
  std::string grid(view.grid.cells() * kChannels * SizeOf(kHalf), '\0');
  cpu::Pool(cpu::Plan(projection, threads), {depth.data(), kHalf},
            {features.data(), kHalf, kChannels}, {grid.data(), kHalf, Layout::kChannelsFirst},
            threads);
  return Case{frame, absl::ComputeCrc32c(grid)};
}

class Soak {
 public:
  Soak(std::string target, std::vector<Case> cases)
      : target_(std::move(target)), cases_(std::move(cases)) {
    settings_.set_model(kModel);
    settings_.add_outputs()->set_dtype(v1::DATA_TYPE_FP16);
  }

  void Round(int clients, int64_t frames) {
    right_ = wrong_ = 0;
    const int64_t connections = (frames + kFramesPerConnection - 1) / kFramesPerConnection;
    std::atomic<int64_t> made = 0;
    std::vector<std::jthread> threads(clients);
    for (std::jthread& thread : threads) {
      thread = std::jthread([&] {
        for (int64_t i = made++; i < connections; i = made++) Connect(/*streaming=*/i % 2 == 0);
      });
    }
    threads.clear();
    std::cout << right_ << ' ' << wrong_ << ' '
              << connections * kFramesPerConnection - right_ - wrong_ << '\n'
              << std::flush;
  }

 private:
  void Connect(bool streaming) {
    const client::Client client(target_, {.retries = 0});
    const std::unique_ptr<client::Stream> stream =
        streaming ? client.OpenStream(settings_) : nullptr;
    for (int i = 0; i < kFramesPerConnection; ++i) {
      const int64_t number = next_++;
      const Case& sent = cases_[number % kCases];
      v1::Frame frame = sent.frame;
      frame.set_timestamp_ns(number);
      const absl::StatusOr<v1::FrameResult> result =
          stream ? client::Exchange(*stream, std::move(frame))
                 : client.InferFrame(kModel, std::move(frame), settings_.outputs(0));
      if (!result.ok()) {
        std::cerr << result.status() << '\n';
        return;
      }
      ++(result->timestamp_ns() == number && Checksum(result->outputs(0).data()) == sent.expected
             ? right_
             : wrong_);
    }
  }

  const std::string target_;
  const std::vector<Case> cases_;
  v1::StreamSettings settings_;
  std::atomic<int64_t> next_ = 0;
  std::atomic<int64_t> right_ = 0;
  std::atomic<int64_t> wrong_ = 0;
};

absl::Status Run(const std::string& target, const std::filesystem::path& sample) {
  BEV_ASSIGN_OR_RETURN(const Workload workload, LoadWorkload(kModel, sample));
  BEV_ASSIGN_OR_RETURN(const v1::Rig rig, ParseFile(sample / "rig.json", ParseRigJson));
  cpu::ThreadPool threads(cpu::AvailableCores());
  std::vector<Case> cases(kCases);
  for (int i = 0; i < kCases; ++i) {
    BEV_ASSIGN_OR_RETURN(cases[i], MakeCase(workload.view, rig, i, threads));
  }
  Soak soak(target, std::move(cases));
  int clients = 0;
  for (int64_t frames = 0; std::cin >> clients >> frames;) soak.Round(clients, frames);
  return absl::OkStatus();
}

}  // namespace
}  // namespace bevserve::bench

int main(int argc, char** argv) {
  bevserve::KeepFreedMemory();
  const absl::Status status = argc == 3 ? bevserve::bench::Run(argv[1], argv[2])
                                        : bevserve::Invalid("usage: soak_client TARGET SAMPLE_DIR");
  if (!status.ok()) std::cerr << status.message() << '\n';
  return status.ok() ? 0 : 1;
}

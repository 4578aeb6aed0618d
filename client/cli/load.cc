#include "client/cli/load.h"

#include <algorithm>
#include <atomic>
#include <chrono>
#include <cmath>
#include <csignal>
#include <mutex>
#include <random>
#include <thread>

namespace bevserve::cli {
namespace {

using Clock = std::chrono::steady_clock;
using Seconds = std::chrono::duration<double>;

// Shifts each camera by a few centimetres, as ego motion does, so that no plan serves twice.
void Move(v1::Rig& rig, std::mt19937_64& random) {
  std::uniform_real_distribution<double> shift(-0.05, 0.05);
  for (v1::Camera& camera : *rig.mutable_cameras()) {
    for (const int translation : {3, 7}) {
      camera.set_camera_to_ego(translation, camera.camera_to_ego(translation) + shift(random));
    }
  }
}

volatile std::sig_atomic_t interrupted = 0;

// A second interrupt ends the program as usual.
void OnInterrupt(int signal) {
  interrupted = 1;
  std::signal(signal, SIG_DFL);
}

class Load {
 public:
  Load(const BenchFlags& flags, const Request& request)
      : flags_(flags), request_(request), end_(flags.warmup_seconds + flags.seconds) {}

  double Now() const { return Seconds(Clock::now() - start_).count(); }
  double end() const { return end_; }
  void EndNow() { end_ = std::min(end(), Now()); }

  void RunClient() {
    const client::Client client = Connect(flags_.frame.server);
    v1::StreamSettings settings;
    settings.set_model(flags_.frame.model);
    settings.mutable_outputs()->Add(request_.outputs.begin(), request_.outputs.end());
    const std::unique_ptr<client::Stream> stream =
        flags_.stream ? client.OpenStream(settings) : nullptr;
    std::mt19937_64 random{std::random_device()()};
    const absl::StatusOr<Request> own = Shared(request_, flags_.frame);
    if (!own.ok()) return Record(own.status(), 0);
    while (Now() < end_) {
      v1::Frame frame = own->frame;
      if (flags_.calibration == "moving") Move(*frame.mutable_rig(), random);
      const double due = flags_.rate > 0 ? static_cast<double>(tickets_++) / flags_.rate : Now();
      if (due >= end_) break;
      std::this_thread::sleep_until(start_ + Seconds(due));
      const auto reply =
          stream ? client::Exchange(*stream, std::move(frame))
                 : client.InferFrame(flags_.frame.model, std::move(frame), request_.outputs);
      const double now = Now();
      if (reply.ok() && now >= flags_.warmup_seconds && now < end_) ++completed_;
      if (due >= flags_.warmup_seconds) Record(reply, now - due);
    }
  }

  // Once the clients have stopped.
  LoadResult Finish() && {
    result_.seconds = std::max(end_ - flags_.warmup_seconds, 1e-9);
    result_.completed = completed_;
    const double first_unsent =
        std::max(static_cast<double>(tickets_), std::ceil(flags_.warmup_seconds * flags_.rate));
    result_.unsent =
        std::max<int64_t>(0, std::llround(std::ceil(end_ * flags_.rate) - first_unsent));
    return std::move(result_);
  }

 private:
  void Record(const absl::StatusOr<v1::FrameResult>& reply, double latency) {
    const std::scoped_lock lock(mutex_);
    if (!reply.ok()) {
      ++result_.failures[absl::StatusCodeToString(reply.status().code())];
      result_.first_failure.Update(reply.status());
      return;
    }
    result_.latencies.push_back(latency);
    result_.reply_bytes = static_cast<int64_t>(reply->ByteSizeLong());
    result_.server_times.push_back(reply->server_seconds());
    result_.cached_plans += reply->plan_cached() ? 1 : 0;
    for (const v1::StageTiming& timing : reply->timings()) {
      result_.stage_times[timing.stage()].push_back(timing.seconds());
    }
  }

  const BenchFlags& flags_;
  const Request& request_;
  const Clock::time_point start_ = Clock::now();
  std::atomic<double> end_;
  std::atomic<int64_t> tickets_ = 0;
  std::atomic<int64_t> completed_ = 0;
  std::mutex mutex_;
  LoadResult result_;  // guarded by mutex_
};

}  // namespace

LoadResult RunLoad(const BenchFlags& flags, const Request& request,
                   const std::function<void(double)>& progress) {
  Load load(flags, request);
  std::signal(SIGINT, OnInterrupt);
  {
    std::vector<std::jthread> clients(flags.clients);
    for (std::jthread& thread : clients) thread = std::jthread([&] { load.RunClient(); });
    while (load.Now() < load.end()) {
      if (interrupted != 0) load.EndNow();
      progress(std::min(1.0, load.Now() / load.end()));
      std::this_thread::sleep_for(Seconds(std::min(0.1, load.end() - load.Now())));
    }
  }
  progress(1);
  return std::move(load).Finish();
}

}  // namespace bevserve::cli

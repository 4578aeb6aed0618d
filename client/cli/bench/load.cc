#include "client/cli/bench/load.h"

#include <algorithm>
#include <atomic>
#include <chrono>
#include <cmath>
#include <condition_variable>
#include <csignal>
#include <deque>
#include <mutex>
#include <random>
#include <thread>

#include "client/cli/drive.h"
#include "kernels/status_macros.h"

namespace bevserve::cli {
namespace {

using Clock = std::chrono::steady_clock;
using Seconds = std::chrono::duration<double>;

// How many calls a connection may have unanswered; each takes a thread. A rig sends each frame when
// it is due, unless the frame must wait for the rig's one stream or region of shared memory.
int CallsAtOnce(const BenchFlags& flags) {
  constexpr int kCallsPerRig = 4;
  return flags.rigs > 0 && !flags.stream && flags.frame.shared_memory_mib == 0 ? kCallsPerRig : 1;
}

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

// Returns early if a stop is requested.
void SleepUntil(Clock::time_point time, const std::stop_token& stop) {
  std::mutex mutex;
  std::unique_lock lock(mutex);
  std::condition_variable_any().wait_until(lock, stop, time, [] { return false; });
}

// When frames are due, in seconds from the start: frame k at phase + k / rate. Thread-safe.
class Schedule {
 public:
  Schedule(double rate, double phase) : rate_(rate), phase_(phase) {}

  // Takes the next frame. At a rate of 0, a closed loop, it is due `now`.
  double TakeNext(double now) {
    return rate_ > 0 ? phase_ + static_cast<double>(taken_++) / rate_ : now;
  }

  // How many of the frames due in [begin, end) were never taken.
  int64_t Untaken(double begin, double end) const {
    return std::max<int64_t>(0, DueBefore(end) - std::max(taken_.load(), DueBefore(begin)));
  }

 private:
  int64_t DueBefore(double time) const { return std::llround(std::ceil((time - phase_) * rate_)); }

  double rate_;
  double phase_;
  std::atomic<int64_t> taken_ = 0;
};

// Each rig has its own, and clients share one.
std::deque<Schedule> MakeSchedules(const BenchFlags& flags) {
  std::deque<Schedule> schedules;
  if (flags.rigs == 0) schedules.emplace_back(flags.rate, 0);
  std::mt19937_64 random(flags.seed);
  std::uniform_real_distribution phase(0.0, 1 / flags.hz);
  for (int i = 0; i < flags.rigs; ++i) schedules.emplace_back(flags.hz, phase(random));
  return schedules;
}

// One client or rig.
class Connection {
 public:
  // Connects, and opens the shared memory and the stream if the flags ask for them. Its video
  // starts `phase` of the way from one key frame to the next.
  static absl::StatusOr<Connection> Open(const BenchFlags& flags, const Request& request,
                                         const VideoLoop& video, double phase, Schedule& schedule) {
    Connection connection(flags, video, schedule);
    BEV_RETURN_IF_ERROR(Describe(connection.client_, flags.frame.server).status());
    BEV_ASSIGN_OR_RETURN(connection.request_, Shared(request, flags.frame));
    if (flags.stream) {
      v1::StreamSettings settings;
      settings.set_model(flags.frame.model);
      settings.mutable_outputs()->Add(request.outputs.begin(), request.outputs.end());
      connection.stream_ = connection.client_.OpenStream(settings);
      if (!video.empty()) BEV_RETURN_IF_ERROR(connection.StartVideo(phase));
      if (request.is_sequence) BEV_RETURN_IF_ERROR(connection.StartDrive());
    }
    return connection;
  }

  Schedule& schedule() const { return *schedule_; }

  // For CallsAtOnce() threads at a time.
  absl::StatusOr<v1::FrameResult> Send(std::mt19937_64& random) {
    v1::Frame frame = NextFrame();
    if (flags_->calibration == "moving") Move(*frame.mutable_rig(), random);
    return stream_ ? client::Exchange(*stream_, std::move(frame))
                   : client_.InferFrame(flags_->frame.model, std::move(frame), request_.outputs);
  }

 private:
  Connection(const BenchFlags& flags, const VideoLoop& video, Schedule& schedule)
      : flags_(&flags),
        video_(&video),
        schedule_(&schedule),
        client_(Connect(flags.frame.server)) {}

  v1::Frame NextFrame() {
    v1::Frame frame = request_.frame;  // the payloads are Cords, so their bytes are not copied
    if (!video_->empty()) video_->AddPackets(packets_++, frame);
    if (drive_) drive_->StampNext(frame);
    return frame;
  }

  // This also makes the server open its decoders before any frame is timed.
  absl::Status StartVideo(double phase) {
    constexpr int kPicturesInFrame = 8;
    const int64_t last = std::llround(phase * static_cast<double>(video_->key_interval()));
    while (packets_ <= last) {
      v1::Frame frame = NextFrame();
      while (packets_ <= last && packets_ % kPicturesInFrame != 0)
        video_->AddPackets(packets_++, frame);
      BEV_RETURN_IF_ERROR(client::Exchange(*stream_, std::move(frame)).status());
    }
    return absl::OkStatus();
  }

  // Sends frames until the stream's history is full, so that every frame that is timed does the
  // whole work.
  absl::Status StartDrive() {
    drive_ = std::make_unique<Drive>(flags_->hz);
    const v1::History& history = request_.model.history();
    const double frames_apart = std::max(history.spacing_seconds() * flags_->hz, 1.0);
    constexpr double kMostToWaitFor = 1024;
    const double frames = std::min(std::max(history.frames(), 1) * frames_apart, kMostToWaitFor);
    for (int i = 0; i < frames; ++i) {
      BEV_ASSIGN_OR_RETURN(const v1::FrameResult result, client::Exchange(*stream_, NextFrame()));
      request_.frame.set_reset_history(false);
      if (!result.has_history()) break;  // these outputs do not use it
    }
    return absl::OkStatus();
  }

  const BenchFlags* flags_;
  const VideoLoop* video_;
  Schedule* schedule_;
  client::Client client_;
  Request request_;
  std::unique_ptr<client::Stream> stream_;
  std::unique_ptr<Drive> drive_;  // for a stream that is a sequence
  int64_t packets_ = 0;           // of each camera's video, sent so far
};

// The clock and the figures of one run, which starts as this is made. Thread-safe.
class Run {
 public:
  explicit Run(const BenchFlags& flags)
      : warmup_(flags.warmup_seconds), end_(warmup_ + flags.seconds) {}

  double Now() const { return Seconds(Clock::now() - start_).count(); }
  double end() const { return end_; }
  void EndNow() { end_ = std::min(end(), Now()); }

  // Sends the connection's frames as they fall due, one at a time, until the end.
  void SendFrames(Connection& connection, const std::stop_token& stop) {
    std::mt19937_64 random{std::random_device()()};
    while (Now() < end_) {
      const double due = connection.schedule().TakeNext(Now());
      if (due >= end_) return;
      SleepUntil(start_ + std::chrono::ceil<Clock::duration>(Seconds(due)), stop);
      if (due >= end_) return;  // an interrupt has moved the end
      const absl::StatusOr<v1::FrameResult> reply = connection.Send(random);
      const double now = Now();
      if (reply.ok() && now >= warmup_ && now < end_) ++completed_;
      if (due >= warmup_) Record(reply, now - due);
    }
  }

  // Once every SendFrames() has returned.
  LoadResult Finish(const std::deque<Schedule>& schedules) && {
    result_.seconds = std::max(end_ - warmup_, 1e-9);
    result_.completed = completed_;
    for (const Schedule& schedule : schedules) result_.unsent += schedule.Untaken(warmup_, end_);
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
    if (reply->has_history() &&
        std::ranges::none_of(reply->history().frames(), &v1::EarlierFrame::missing)) {
      ++result_.full_histories;
    }
    for (const v1::StageTiming& timing : reply->timings()) {
      result_.stage_times[timing.stage()].push_back(timing.seconds());
    }
  }

  const Clock::time_point start_ = Clock::now();
  const double warmup_;
  std::atomic<double> end_;
  std::atomic<int64_t> completed_ = 0;
  std::mutex mutex_;
  LoadResult result_;  // guarded by mutex_
};

}  // namespace

absl::StatusOr<LoadResult> RunLoad(const BenchFlags& flags, const Request& request,
                                   const VideoLoop& video,
                                   const std::function<void(double)>& progress) {
  std::deque<Schedule> schedules = MakeSchedules(flags);
  const bool rigs = flags.rigs > 0;
  const int count = rigs ? flags.rigs : flags.clients;
  std::vector<Connection> connections;
  for (int i = 0; i < count; ++i) {
    const double phase = static_cast<double>(i) / count;  // so that key frames do not coincide
    BEV_ASSIGN_OR_RETURN(
        Connection connection,
        Within(absl::StrCat(rigs ? "rig " : "client ", i + 1, " of ", count, ": "),
               Connection::Open(flags, request, video, phase, schedules[rigs ? i : 0])));
    connections.push_back(std::move(connection));
  }

  Run run(flags);
  std::signal(SIGINT, OnInterrupt);
  {
    std::vector<std::jthread> threads;
    // Every rig gets its first thread before any gets a second, whose frame is due a period later.
    for (int call = 0; call < CallsAtOnce(flags); ++call) {
      for (Connection& connection : connections) {
        threads.emplace_back(
            [&run, &connection](const std::stop_token& stop) { run.SendFrames(connection, stop); });
      }
    }
    while (run.Now() < run.end()) {
      if (interrupted != 0) run.EndNow();
      progress(std::min(1.0, run.Now() / run.end()));
      std::this_thread::sleep_for(Seconds(std::min(0.1, run.end() - run.Now())));
    }
  }
  progress(1);
  return std::move(run).Finish(schedules);
}

}  // namespace bevserve::cli

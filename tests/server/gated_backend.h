#pragma once

#include <atomic>
#include <condition_variable>
#include <memory>
#include <mutex>

#include "server/steps/resources.h"

namespace bevserve {

// Lets a test hold frames inside their slots, and make them fail.
class Gate {
 public:
  void Shut() {
    Change([&] { open_ = false; });
  }
  void Open() {
    Change([&] { open_ = true; });
  }
  void FailNext(const absl::Status& status) {
    Change([&] { failure_ = status; });
  }
  // Streams that are made from now on report success, and upload the wrong bytes.
  void Corrupt() { corrupt_ = true; }
  bool corrupt() const { return corrupt_; }

  // The decoders of WithTrustingJpegEngines() then find that they left an image unwritten.
  void SkipJpegs() { skips_jpegs_ = true; }
  bool skips_jpegs() const { return skips_jpegs_; }
  void RefuseJpegs() { refuses_jpegs_ = true; }
  bool refuses_jpegs() const { return refuses_jpegs_; }

  // Waits until this many frames are held.
  void AwaitHeld(int frames) {
    std::unique_lock lock(mutex_);
    changed_.wait(lock, [&] { return held_ == frames; });
  }

  int runs() const { return runs_; }

  absl::Status Pass() {
    std::unique_lock lock(mutex_);
    ++runs_;
    ++held_;
    changed_.notify_all();
    changed_.wait(lock, [&] { return open_; });
    --held_;
    return std::exchange(failure_, absl::OkStatus());
  }

 private:
  template <typename Edit>
  void Change(Edit edit) {
    const std::scoped_lock lock(mutex_);
    edit();
    changed_.notify_all();
  }

  std::mutex mutex_;
  std::condition_variable changed_;
  bool open_ = true;      // guarded by mutex_
  int held_ = 0;          // guarded by mutex_
  absl::Status failure_;  // guarded by mutex_
  std::atomic<int> runs_ = 0;
  std::atomic<bool> corrupt_ = false;
  std::atomic<bool> skips_jpegs_ = false;
  std::atomic<bool> refuses_jpegs_ = false;
};

// The CPU back end under another name, so that frames take a GPU's way: uploads, a budget of device
// memory, planar JPEGs and downloads.
inline constexpr const char* kEmulatedGpu = "emulated";

// Their decoders take every JPEG and report success, until `gate` tells them otherwise.
StepOptions WithTrustingJpegEngines(Gate& gate);

// The back end called `name`. Each frame passes through `gate` as it takes its device memory.
std::unique_ptr<Backend> MakeGatedBackend(const std::string& name, Gate& gate);

}  // namespace bevserve

#pragma once

#include <atomic>
#include <utility>
#include <vector>

#include "common/codec/decode.h"
#include "kernels/cpu/thread_pool.h"
#include "server/steps/load/hardware_jpeg.h"

namespace bevserve {

// Parses the files that a device is decoding, on the pool's threads. That takes longer than the
// decoding, so it goes on beside the frame's later steps. The files must outlive it.
class JpegChecks {
 public:
  JpegChecks(cpu::ThreadPool& threads, std::vector<JpegDecoder::Job> jobs)
      : jobs_(std::move(jobs)), loop_(threads, std::ssize(jobs_), [this](int64_t i) {
          if (all_whole_ && !IsWholeJpeg(jobs_[i].file, jobs_[i].layout.size)) all_whole_ = false;
        }) {}

  // If false, the device may have left another frame's pixels in an image.
  bool AwaitAllWhole() {
    loop_.Join();
    return all_whole_;
  }

 private:
  const std::vector<JpegDecoder::Job> jobs_;
  std::atomic<bool> all_whole_ = true;
  cpu::ThreadPool::BackgroundLoop loop_;
};

}  // namespace bevserve

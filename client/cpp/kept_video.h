#pragma once

#include <cstdint>
#include <deque>
#include <map>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "bevserve/v1/frame.pb.h"
#include "common/annex_b.h"

namespace bevserve::client {

// One camera's latest VPS and SPS, and the PPSs that followed. Some cameras send them only once.
class ParameterSets {
 public:
  // Takes each packet in turn, and gives a key frame the sets that it lacks. Returns whether the
  // packet is a key frame.
  bool Complete(v1::Tensor& packet);

 private:
  using Key = std::pair<NalUnit::Kind, int>;  // with a PPS's id

  v1::Encoding encoding_ = v1::ENCODING_UNSPECIFIED;
  std::map<Key, std::string> sets_;  // in the order that decoders need
};

// Gives a frame the earlier packets that its pictures need, and that the server has not had. Those
// are of frames that were dropped, or that an earlier call answered. Frames are known by their
// places in the stream. Past the bounds it forgets the oldest packets, and a frame that needs those
// fails in the server. Not thread-safe.
class KeptVideo {
 public:
  // A server holds no more undecoded than this.
  static constexpr size_t kMostPackets = 1000;    // of one camera
  static constexpr size_t kMostBytes = 64 << 20;  // of all cameras

  // What a frame must be sent with, beside its own inputs.
  struct Earlier {
    std::vector<v1::Tensor> packets;
    std::vector<std::string> cameras;  // that those are of
    size_t bytes = 0;
    bool has_own_key_frame = false;  // in any camera
  };

  // Takes each frame in turn. Its packets leave shared memory, and decoding can then start at any
  // of its key frames.
  void Add(int64_t sequence, v1::Frame& frame);

  Earlier EarlierFor(int64_t sequence, const v1::Frame& frame) const;

  // Puts those before the frame's own inputs, and counts them all as sent.
  void Prepend(int64_t sequence, v1::Frame& frame);

  // No frame before this one will be sent again.
  void Release(int64_t sequence);

  void StartCall();

 private:
  struct Packet {
    int64_t sequence = 0;
    bool is_key_frame = false;
    v1::Tensor tensor;
  };
  struct Camera {
    // Up to the next key frame, since the packets before that are of no use on their own.
    void ForgetOldestGroup();
    // Back to a key frame, or to what has been sent.
    std::vector<v1::Tensor> UnsentBefore(int64_t sequence) const;

    ParameterSets sets;
    std::deque<Packet> packets;
    std::deque<int64_t> key_frames;  // the sequences of the packets that are
    size_t bytes = 0;
    std::optional<int64_t> sent;  // the last frame whose packets this call has had
  };

  std::map<std::string, Camera> cameras_;
};

}  // namespace bevserve::client

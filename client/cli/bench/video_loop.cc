#include "client/cli/bench/video_loop.h"

#include <algorithm>
#include <string>
#include <utility>

#include "client/cpp/video.h"
#include "common/quote.h"
#include "kernels/status_macros.h"

namespace bevserve::cli {

absl::StatusOr<VideoLoop> VideoLoop::TakeFrom(v1::Frame& sample) {
  VideoLoop loop;
  google::protobuf::RepeatedPtrField<v1::Tensor> inputs;
  inputs.Swap(sample.mutable_inputs());
  for (v1::Tensor& input : inputs) {
    if (!client::IsVideoPacket(input)) {
      *sample.add_inputs() = std::move(input);
      continue;
    }
    std::vector<v1::Tensor>& packets = loop.cameras_.emplace_back();
    for (std::string& picture : client::SplitVideo(input.encoding(), std::string(input.data()))) {
      packets.push_back(client::MakeVideoPacket(input.camera(), input.encoding(),
                                                absl::Cord(std::move(picture)), /*index=*/0));
    }
    if (packets.empty()) {
      return Invalid("the video of ", Printable(input.camera()),
                     " has no key frame; it must be in Annex B, and in the codec that its name "
                     "ends with, as `ffmpeg -i VIDEO.mp4 -c copy NAME.h264` writes it");
    }
  }
  return loop;
}

int64_t VideoLoop::key_interval() const {
  const std::vector<v1::Tensor>& packets = cameras_.front();
  return std::find_if(packets.begin() + 1, packets.end(), client::IsKeyFrame) - packets.begin();
}

void VideoLoop::AddPackets(int64_t index, v1::Frame& frame) const {
  for (const std::vector<v1::Tensor>& packets : cameras_) {
    v1::Tensor& packet = *frame.add_inputs() = packets[index % std::ssize(packets)];
    packet.set_packet_index(index);
  }
}

}  // namespace bevserve::cli

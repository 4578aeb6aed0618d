#include "client/cpp/kept_video.h"

#include <algorithm>
#include <ranges>
#include <set>

#include "absl/strings/str_cat.h"
#include "client/cpp/shared_memory.h"
#include "client/cpp/video.h"
#include "common/bit_reader.h"

namespace bevserve::client {
namespace {

constexpr size_t kMostSetBytes = 8 << 10;  // far more than any real parameter set has

// Every invalid one is 256.
int PpsId(std::string_view payload) {
  BitReader bits(payload);
  const int id = bits.Golomb(255);
  return bits.ok() ? id : 256;
}

}  // namespace

bool ParameterSets::Complete(v1::Tensor& packet) {
  using enum NalUnit::Kind;
  if (std::exchange(encoding_, packet.encoding()) != packet.encoding()) sets_.clear();
  const std::map<Key, std::string> earlier = sets_;
  std::set<Key> own;
  bool is_key_frame = false;
  absl::Cord data = packet.data();
  std::string_view rest = data.Flatten();
  while (const std::optional<NalUnit> unit = TakeNalUnit(CodecOf(encoding_), rest)) {
    is_key_frame |= unit->kind == kKeySlice;
    if (!unit->is_parameter_set() || unit->bytes.size() > kMostSetBytes) continue;
    const Key key{unit->kind, unit->kind == kPps ? PpsId(unit->payload) : 0};
    if (unit->kind == kSps && sets_.contains(key) && sets_[key] != unit->bytes)
      sets_.erase(sets_.lower_bound({kPps, 0}), sets_.end());
    sets_[key] = unit->bytes;
    own.insert(key);
  }
  if (is_key_frame && !std::ranges::equal(own, std::views::keys(sets_))) {
    std::string sets;
    for (const auto& [key, bytes] : earlier) absl::StrAppend(&sets, kStartCode, bytes);
    data.Prepend(std::move(sets));
    packet.set_data(data);
  }
  return is_key_frame;
}

void KeptVideo::Camera::ForgetOldestGroup() {
  while (!packets.empty()) {
    bytes -= packets.front().tensor.data().size();
    if (packets.front().is_key_frame) key_frames.pop_front();
    packets.pop_front();
    if (!packets.empty() && packets.front().is_key_frame) return;
  }
}

std::vector<v1::Tensor> KeptVideo::Camera::UnsentBefore(int64_t sequence) const {
  std::vector<v1::Tensor> found;
  bool is_decodable = sent.has_value();
  for (const Packet& packet : std::views::reverse(packets)) {
    if (sent && packet.sequence <= *sent) break;
    if (packet.sequence >= sequence) continue;
    found.push_back(packet.tensor);
    is_decodable |= packet.is_key_frame;
    if (packet.is_key_frame) break;
  }
  if (!is_decodable) found.clear();
  std::ranges::reverse(found);
  return found;
}

void KeptVideo::Add(int64_t sequence, v1::Frame& frame) {
  for (v1::Tensor& input : *frame.mutable_inputs()) {
    if (!IsVideoPacket(input)) continue;
    SharedMemory::CopyOut(input);
    Camera& camera = cameras_[input.camera()];
    const bool is_key_frame = camera.sets.Complete(input);
    camera.packets.push_back({sequence, is_key_frame, input});
    camera.bytes += input.data().size();
    if (is_key_frame) camera.key_frames.push_back(sequence);
    if (camera.packets.size() > kMostPackets) camera.ForgetOldestGroup();
  }
  const auto cameras = std::views::values(cameras_);
  while (true) {
    size_t bytes = 0;
    for (const Camera& camera : cameras) bytes += camera.bytes;
    if (bytes <= kMostBytes) return;
    (*std::ranges::max_element(cameras, {}, &Camera::bytes)).ForgetOldestGroup();
  }
}

KeptVideo::Earlier KeptVideo::EarlierFor(int64_t sequence, const v1::Frame& frame) const {
  Earlier earlier;
  std::set<std::string_view> seen;
  for (const v1::Tensor& input : frame.inputs()) {
    if (!IsVideoPacket(input) || !seen.insert(input.camera()).second) continue;
    const Camera& camera = cameras_.at(input.camera());
    if (std::ranges::binary_search(camera.key_frames, sequence)) {
      earlier.has_own_key_frame = true;
      continue;
    }
    std::vector<v1::Tensor> packets = camera.UnsentBefore(sequence);
    if (!packets.empty()) earlier.cameras.push_back(input.camera());
    for (v1::Tensor& packet : packets) {
      earlier.bytes += packet.data().size();
      earlier.packets.push_back(std::move(packet));
    }
  }
  return earlier;
}

void KeptVideo::Prepend(int64_t sequence, v1::Frame& frame) {
  Earlier earlier = EarlierFor(sequence, frame);
  for (const v1::Tensor& input : frame.inputs()) {
    if (IsVideoPacket(input)) cameras_.at(input.camera()).sent = sequence;
  }
  const int own = frame.inputs_size();
  auto& inputs = *frame.mutable_inputs();
  for (v1::Tensor& packet : earlier.packets) inputs.Add(std::move(packet));
  std::rotate(inputs.pointer_begin(), inputs.pointer_begin() + own, inputs.pointer_end());
}

void KeptVideo::Release(int64_t sequence) {
  for (Camera& camera : std::views::values(cameras_)) {
    // The first key frame may be the oldest packet, or come after some that have none.
    while (!camera.key_frames.empty()) {
      const size_t next = camera.packets.front().is_key_frame ? 1 : 0;
      if (next == camera.key_frames.size() || camera.key_frames[next] > sequence) break;
      camera.ForgetOldestGroup();
    }
  }
}

void KeptVideo::StartCall() {
  for (Camera& camera : std::views::values(cameras_)) camera.sent.reset();
}

}  // namespace bevserve::client

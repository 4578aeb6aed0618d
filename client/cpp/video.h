// H.264 and H.265 packets, which stand for a camera's images in a stream.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "absl/strings/cord.h"
#include "bevserve/v1/tensor.pb.h"
#include "common/annex_b.h"

namespace bevserve::client {

// One of Frame.inputs. `encoding` is ENCODING_H264 or ENCODING_H265, `data` is one picture in
// Annex B, and `index` counts the camera's packets, lost ones included.
v1::Tensor MakeVideoPacket(std::string_view camera, v1::Encoding encoding, const absl::Cord& data,
                           int64_t index);

bool IsVideoPacket(const v1::Tensor& tensor);

// For ENCODING_H264 or ENCODING_H265.
VideoCodec CodecOf(v1::Encoding encoding);

// Whether decoding can start at this packet, whose payload must be in `data`.
bool IsKeyFrame(const v1::Tensor& packet);

// The pictures of an Annex B file, each with the units that come before it, such as parameter sets.
// Those before the first key frame are left out.
std::vector<std::string> SplitVideo(v1::Encoding encoding, std::string_view file);

}  // namespace bevserve::client

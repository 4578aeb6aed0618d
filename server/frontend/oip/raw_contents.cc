#include "server/frontend/oip/raw_contents.h"

#include <google/protobuf/io/coded_stream.h>
#include <google/protobuf/io/zero_copy_stream_impl_lite.h>
#include <google/protobuf/wire_format_lite.h>

#include <array>
#include <string>

#include "server/frontend/messages.h"

namespace bevserve::oip {
namespace {

namespace io = google::protobuf::io;
using Message = inference::ModelInferRequest;
using Wire = google::protobuf::internal::WireFormatLite;

constexpr uint32_t TagOf(int number) {
  return Wire::MakeTag(number, Wire::WIRETYPE_LENGTH_DELIMITED);
}

// Copies every other field to `rest`.
bool TakeRawInputs(grpc::ByteBuffer& bytes, std::vector<absl::Cord>& raw_inputs,
                   std::string& rest) {
  grpc::ProtoBufferReader reader(&bytes);
  io::CodedInputStream input(&reader);
  io::StringOutputStream writer(&rest);
  io::CodedOutputStream output(&writer);
  while (const uint32_t tag = input.ReadTag()) {
    const bool is_raw = tag == TagOf(Message::kRawInputContentsFieldNumber);
    if (!(is_raw ? Wire::ReadBytes(&input, &raw_inputs.emplace_back())
                 : Wire::SkipField(&input, tag, &output)))
      return false;
  }
  return true;
}

}  // namespace

absl::StatusOr<ReceivedRequest> ParseRequest(grpc::ByteBuffer& bytes) {
  ReceivedRequest request;
  BEV_RETURN_IF_ERROR(ParseWithinLimits(bytes, *Message::descriptor(), [&] {
    std::string rest;
    return TakeRawInputs(bytes, request.raw_inputs, rest) && request.message.ParseFromString(rest);
  }));
  return request;
}

void AppendField(int number, const absl::Cord& value, absl::Cord& message) {
  std::array<uint8_t, 16> head{};
  const uint8_t* end = io::CodedOutputStream::WriteVarint64ToArray(
      value.size(), io::CodedOutputStream::WriteTagToArray(TagOf(number), head.data()));
  message.Append(std::string_view(reinterpret_cast<const char*>(head.data()), end - head.data()));
  message.Append(value);
}

absl::Status ToByteBuffer(const absl::Cord& message, grpc::ByteBuffer& bytes) {
  bytes.Clear();
  grpc::ProtoBufferWriter writer(&bytes, grpc::kProtoBufferWriterMaxBufferLength,
                                 static_cast<int>(message.size()));
  return writer.WriteCord(message) ? absl::OkStatus()
                                   : absl::InternalError("the reply could not be serialised");
}

}  // namespace bevserve::oip

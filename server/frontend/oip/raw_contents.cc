#include "server/frontend/oip/raw_contents.h"

#include <google/protobuf/io/coded_stream.h>
#include <google/protobuf/io/zero_copy_stream_impl_lite.h>
#include <google/protobuf/wire_format_lite.h>

#include <algorithm>
#include <array>
#include <limits>
#include <string>

#include "server/frontend/rpc/messages.h"

namespace bevserve::oip {
namespace {

namespace io = google::protobuf::io;
using Contents = inference::InferTensorContents;
using Message = inference::ModelInferRequest;
using Wire = google::protobuf::internal::WireFormatLite;

constexpr uint32_t TagOf(int number) {
  return Wire::MakeTag(number, Wire::WIRETYPE_LENGTH_DELIMITED);
}

// These return false if the bytes are malformed.

// Calls read() with the stream limited to the length-delimited field that comes next.
bool ReadDelimited(io::CodedInputStream& input, absl::FunctionRef<bool()> read) {
  const io::CodedInputStream::Limit outer = input.ReadLengthAndPushLimit();
  const bool ok = read() && input.BytesUntilLimit() == 0;
  input.PopLimit(outer);
  return ok;
}

// Gives each field with one of `tags` to `take`, and appends the others to `rest`.
bool SplitFields(io::CodedInputStream& input, std::initializer_list<uint32_t> tags,
                 absl::FunctionRef<bool(uint32_t)> take, std::string& rest) {
  io::StringOutputStream writer(&rest);
  io::CodedOutputStream output(&writer);
  while (const uint32_t tag = input.ReadTag()) {
    if (!(std::ranges::count(tags, tag) > 0 ? take(tag) : Wire::SkipField(&input, tag, &output)))
      return false;
  }
  return true;
}

// Reads one varint, or a packed run of them, as Numbers. One that does not fit is malformed.
template <typename Number>
bool AppendVarints(io::CodedInputStream& input, bool is_packed, absl::Cord& raw) {
  std::array<Number, 2048> numbers{};
  do {
    size_t count = 0;
    for (; count < (is_packed ? numbers.size() : 1) && input.BytesUntilLimit() > 0; ++count) {
      uint64_t value = 0;
      if (!input.ReadVarint64(&value) ||
          value > std::numeric_limits<std::make_unsigned_t<Number>>::max())
        return false;
      numbers[count] = static_cast<Number>(value);
    }
    raw.Append(
        std::string_view(reinterpret_cast<const char*>(numbers.data()), count * sizeof(Number)));
  } while (is_packed && input.BytesUntilLimit() > 0);
  return true;
}

bool AppendBytes(io::CodedInputStream& input, int count, absl::Cord& raw) {
  absl::Cord bytes;
  if (!input.ReadCord(&bytes, count)) return false;
  raw.Append(std::move(bytes));
  return true;
}

// One field of an InferTensorContents. Floats are on the wire just as they are in the raw form.
bool AppendTyped(io::CodedInputStream& input, uint32_t tag, absl::Cord& raw) {
  const bool is_packed = Wire::GetTagWireType(tag) == Wire::WIRETYPE_LENGTH_DELIMITED;
  const auto read = [&] {
    switch (Wire::GetTagFieldNumber(tag)) {
      case Contents::kInt64ContentsFieldNumber:
        return AppendVarints<int64_t>(input, is_packed, raw);
      case Contents::kUintContentsFieldNumber:  // UINT8 is the only unsigned type of an input
        return AppendVarints<uint8_t>(input, is_packed, raw);
      case Contents::kFp32ContentsFieldNumber:
        return AppendBytes(input, is_packed ? input.BytesUntilLimit() : 4, raw);
      case Contents::kFp64ContentsFieldNumber:
        return AppendBytes(input, is_packed ? input.BytesUntilLimit() : 8, raw);
      case Contents::kBytesContentsFieldNumber: {
        const int32_t length = input.BytesUntilLimit();
        raw.Append(std::string_view(reinterpret_cast<const char*>(&length), sizeof(length)));
        return is_packed && AppendBytes(input, length, raw);
      }
      default:  // of a datatype that no input has, which is refused by name
        return is_packed ? input.Skip(input.BytesUntilLimit()) : Wire::SkipField(&input, tag);
    }
  };
  return is_packed ? ReadDelimited(input, read) : read();
}

bool ReadInput(io::CodedInputStream& input, inference::InferInputTensor& tensor, absl::Cord& raw) {
  const auto read_contents = [&] {
    while (const uint32_t tag = input.ReadTag()) {
      if (!AppendTyped(input, tag, raw)) return false;
    }
    return true;
  };
  std::string rest;
  return SplitFields(
             input, {TagOf(inference::InferInputTensor::kContentsFieldNumber)},
             [&](uint32_t /*tag*/) { return ReadDelimited(input, read_contents); }, rest) &&
         tensor.ParseFromString(rest);
}

}  // namespace

absl::StatusOr<ReceivedRequest> ParseRequest(grpc::ByteBuffer& bytes) {
  constexpr uint32_t kRawTag = TagOf(Message::kRawInputContentsFieldNumber);
  ReceivedRequest request;
  std::vector<absl::Cord> raw;
  BEV_RETURN_IF_ERROR(ParseWithinLimits(bytes, *Message::descriptor(), [&] {
    grpc::ProtoBufferReader reader(&bytes);
    io::CodedInputStream input(&reader);
    const auto take = [&](uint32_t tag) {
      if (tag == kRawTag) return Wire::ReadBytes(&input, &raw.emplace_back());
      return ReadDelimited(input, [&] {
        return ReadInput(input, *request.message.add_inputs(), request.contents.emplace_back());
      });
    };
    std::string rest;
    return SplitFields(input, {kRawTag, TagOf(Message::kInputsFieldNumber)}, take, rest) &&
           request.message.MergeFromString(rest);
  }));
  if (!raw.empty()) request.contents = std::move(raw);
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

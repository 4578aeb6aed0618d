#include "server/frontend/rpc/message_limits.h"

#include <google/protobuf/io/coded_stream.h>
#include <google/protobuf/wire_format_lite.h>

#include "kernels/status_macros.h"

namespace bevserve {
namespace {

using google::protobuf::FieldDescriptor;
using Wire = google::protobuf::internal::WireFormatLite;

class Walk {
 public:
  explicit Walk(google::protobuf::io::ZeroCopyInputStream& bytes) : input_(&bytes) {}

  // No message of the API contains itself, so this recurses a few levels at most.
  absl::Status Message(const google::protobuf::Descriptor& type) {
    while (const uint32_t tag = input_.ReadTag()) {
      BEV_RETURN_IF_ERROR(Field(type, tag));
      if (input_.CurrentPosition() - payload_bytes_ > kMaxBytesBesidePayloads) {
        return Invalid("the request has over ", kMaxBytesBesidePayloads,
                       " bytes beside its tensors' data");
      }
    }
    return input_.ConsumedEntireMessage() ? absl::OkStatus() : Malformed(type);
  }

 private:
  static absl::Status Malformed(const google::protobuf::Descriptor& type) {
    return Invalid("the request is not a valid ", type.full_name());
  }

  absl::Status Field(const google::protobuf::Descriptor& type, uint32_t tag) {
    const FieldDescriptor* field = type.FindFieldByNumber(Wire::GetTagFieldNumber(tag));
    if (field == nullptr || Wire::GetTagWireType(tag) != Wire::WIRETYPE_LENGTH_DELIMITED) {
      return Wire::SkipField(&input_, tag) ? absl::OkStatus() : Malformed(type);
    }
    int length = 0;
    if (!input_.ReadVarintSizeAsInt(&length)) return Malformed(type);
    const bool is_bytes = field->type() == FieldDescriptor::TYPE_BYTES;
    const bool is_part = field->message_type() != nullptr || (is_bytes && field->is_repeated());
    if (is_part && ++parts_ > kMaxMessageParts) {
      return Invalid("the request has over ", kMaxMessageParts,
                     " frames, cameras and tensors in all");
    }
    if (field->message_type() == nullptr) {
      // Floats take no more room once they are parsed, and nor do the unsigned numbers that the
      // Open Inference Protocol sends pixels as, which are read into bytes.
      if (is_bytes || field->type() == FieldDescriptor::TYPE_FLOAT ||
          field->type() == FieldDescriptor::TYPE_UINT32)
        payload_bytes_ += length;
      return input_.Skip(length) ? absl::OkStatus() : Malformed(type);
    }
    const auto outer = input_.PushLimit(length);
    BEV_RETURN_IF_ERROR(Message(*field->message_type()));
    input_.PopLimit(outer);
    return absl::OkStatus();
  }

  google::protobuf::io::CodedInputStream input_;
  int64_t parts_ = 0;
  int64_t payload_bytes_ = 0;
};

}  // namespace

absl::Status CheckMessageLimits(google::protobuf::io::ZeroCopyInputStream& bytes,
                                const google::protobuf::Descriptor& type) {
  return Walk(bytes).Message(type);
}

}  // namespace bevserve

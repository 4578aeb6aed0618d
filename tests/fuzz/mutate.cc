#include "tests/fuzz/mutate.h"

#include <array>
#include <cmath>

namespace bevserve {

using google::protobuf::FieldDescriptor;
using google::protobuf::Message;

int64_t Mutator::Integer() {
  constexpr std::array<int64_t, 14> kEdges{
      0, 1, 2, 3, 8, -1, 33, 1025, 16384, 60000, INT32_MAX, INT32_MIN, INT64_MAX, INT64_MIN};
  return kEdges[Below(kEdges.size())];
}

double Mutator::Number() {
  constexpr std::array<double, 10> kEdges{0, 1, -1, 1e-300, 1e300, -1e38, 1e-9, 1e9, NAN, INFINITY};
  return kEdges[Below(kEdges.size())];
}

std::string Mutator::Text() {
  constexpr std::array kWords{"",          "image",       "depth", "depth_logits",
                              "features",  "a",           "b",     "grid",
                              "null",      "[",           "]",     "{",
                              "}",         "\"",          ",",     ": ",
                              "\n",        "- ",          "&a ",   "*a",
                              "1e999",     "-",           "0",     ".nan",
                              "999999999", "\xEF\xBB\xBF"};
  return kWords[Below(kWords.size())];
}

std::string Mutator::Bytes(std::string bytes) {
  for (size_t edits = 1 + Below(3); edits > 0 && !bytes.empty(); --edits) {
    const size_t at = Below(bytes.size());
    const size_t length = Below(size_t{2} << Below(6));
    switch (Below(6)) {
      case 0:
        bytes[at] = static_cast<char>(random_());
        break;
      case 1:
        bytes.erase(at, length);
        break;
      case 2:
        bytes.insert(Below(bytes.size()), bytes.substr(at, length));
        break;
      case 3:
        bytes.insert(at, Text());
        break;
      case 4:
        bytes.replace(at, 1, std::to_string(Integer()));
        break;
      default:
        bytes.insert(at, size_t{1} << Below(14), bytes[at]);
    }
  }
  return bytes;
}

void Mutator::SetScalar(Message& message, const FieldDescriptor* field) {
  const auto& fields = *message.GetReflection();
  if (field->is_repeated()) {
    if (fields.FieldSize(message, field) > 0 && Below(4) > 0) fields.RemoveLast(&message, field);
    if (field->cpp_type() == FieldDescriptor::CPPTYPE_DOUBLE)
      fields.AddDouble(&message, field, Number());
    if (field->cpp_type() == FieldDescriptor::CPPTYPE_INT64)
      fields.AddInt64(&message, field, Integer());
    const int size = fields.FieldSize(message, field);
    if (size > 0) fields.SwapElements(&message, field, size - 1, static_cast<int>(Below(size)));
    return;
  }
  switch (field->type()) {
    case FieldDescriptor::TYPE_INT32:
      return fields.SetInt32(&message, field, static_cast<int32_t>(Integer()));
    case FieldDescriptor::TYPE_INT64:
      return fields.SetInt64(&message, field, Integer());
    case FieldDescriptor::TYPE_ENUM:
      return fields.SetEnumValue(&message, field, static_cast<int>(Below(11)) - 1);
    case FieldDescriptor::TYPE_BYTES:
      return fields.SetString(&message, field, Bytes(fields.GetString(message, field)));
    case FieldDescriptor::TYPE_STRING:
      return fields.SetString(&message, field, Text());
    default:
      return;
  }
}

void Mutator::Field(Message& message) {
  const auto& fields = *message.GetReflection();
  const auto& type = *message.GetDescriptor();
  const FieldDescriptor* field = type.field(static_cast<int>(Below(type.field_count())));
  if (Below(20) == 0) return fields.ClearField(&message, field);
  if (field->message_type() == nullptr) return SetScalar(message, field);
  if (!field->is_repeated()) return Field(*fields.MutableMessage(&message, field));
  const int size = fields.FieldSize(message, field);
  if (size == 0) return Field(*fields.AddMessage(&message, field));
  Message& item = *fields.MutableRepeatedMessage(&message, field, static_cast<int>(Below(size)));
  if (Below(20) == 0) return fields.AddMessage(&message, field)->CopyFrom(item);
  Field(item);
}

}  // namespace bevserve

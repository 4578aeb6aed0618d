#include "server/model/onnx_external_data.h"

#include <fstream>
#include <vector>

#include "model/onnx_tensors.pb.h"

namespace bevserve {
namespace {

using google::protobuf::Message;

void AddExternalFiles(const Message& message, std::set<std::string>& files) {
  if (const auto* tensor = google::protobuf::DynamicCastMessage<onnx::Tensor>(&message)) {
    if (tensor->data_location() != onnx::Tensor::EXTERNAL) return;
    std::string location;
    for (const onnx::Tensor::Entry& entry : tensor->external_data()) {
      if (entry.key() == "location") location = entry.value();
    }
    files.insert(location);
    return;
  }
  const google::protobuf::Reflection& reflection = *message.GetReflection();
  std::vector<const google::protobuf::FieldDescriptor*> fields;
  reflection.ListFields(message, &fields);
  for (const auto* field : fields) {
    if (!field->is_repeated()) {
      AddExternalFiles(reflection.GetMessage(message, field), files);
      continue;
    }
    for (const Message& item : reflection.GetRepeatedFieldRef<Message>(message, field))
      AddExternalFiles(item, files);
  }
}

}  // namespace

std::set<std::string> OnnxExternalFiles(const std::filesystem::path& model) {
  std::ifstream file(model, std::ios::binary);
  std::set<std::string> files;
  if (onnx::Model parsed; parsed.ParseFromIstream(&file)) AddExternalFiles(parsed, files);
  return files;
}

}  // namespace bevserve

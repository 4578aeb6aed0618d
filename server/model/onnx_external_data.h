#pragma once

#include <filesystem>
#include <set>
#include <string>

namespace bevserve {

// The files that an ONNX model keeps tensors in, as it names them: relative to its own folder.
// A file that is not an ONNX model
// has none; its runtime says what is wrong with it.
std::set<std::string> OnnxExternalFiles(const std::filesystem::path& model);

}  // namespace bevserve

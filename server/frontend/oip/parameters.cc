#include "server/frontend/oip/parameters.h"

#include <initializer_list>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "common/quote.h"
#include "kernels/status_macros.h"
#include "server/core/frame.h"

namespace bevserve::oip {
namespace {

using Value = inference::InferParameter;
using Values = google::protobuf::Map<std::string, Value>;

constexpr size_t kLongestSequenceId = 128;
constexpr size_t kLongestText = 4096;

// With or without its hyphens.
bool IsUuid(std::string_view text) {
  const std::string digits = absl::StrReplaceAll(text, {{"-", ""}});
  return digits.size() == 32 && std::ranges::all_of(digits, absl::ascii_isxdigit);
}

// Each of these leaves `out` alone if the parameter is absent.
class Reader {
 public:
  explicit Reader(const Values& values) : values_(values) {}

  absl::Status Take(const char* name, std::string& out) const {
    const Value* value = Find(name);
    if (value == nullptr) return absl::OkStatus();
    if (!value->has_string_param() || value->string_param().size() > kLongestText)
      return Invalid(name, ": give a string of up to ", kLongestText, " bytes");
    out = value->string_param();
    return absl::OkStatus();
  }

  absl::Status Take(const char* name, bool& out) const {
    const Value* value = Find(name);
    if (value == nullptr) return absl::OkStatus();
    out = value->bool_param();
    return value->has_bool_param() ? absl::OkStatus() : Invalid(name, ": give a bool");
  }

  absl::Status Take(const char* name, int& out) const {
    const Value* value = Find(name);
    if (value == nullptr) return absl::OkStatus();
    if (!value->has_int64_param() || !std::in_range<int>(value->int64_param()))
      return Invalid(name, ": give a small integer");
    out = static_cast<int>(value->int64_param());
    return absl::OkStatus();
  }

  template <typename Choice>
  absl::Status Take(const char* name, Choice& out,
                    std::initializer_list<std::pair<std::string_view, Choice>> choices) const {
    std::string word;
    BEV_RETURN_IF_ERROR(Take(name, word));
    if (word.empty()) return absl::OkStatus();
    std::vector<std::string_view> words;
    for (const auto& [known, choice] : choices) {
      words.push_back(known);
      if (!absl::EqualsIgnoreCase(word, known)) continue;
      out = choice;
      return absl::OkStatus();
    }
    return Invalid(name, ": got ", Quote(word), "; give one of ", absl::StrJoin(words, ", "));
  }

  absl::Status TakeLayout(const char* name, RequestedLayout& out) const {
    return Take(
        name, out,
        {{"nchw", RequestedLayout::kChannelsFirst}, {"nhwc", RequestedLayout::kChannelsLast}});
  }

  // As in Triton, 0 and the empty string mean no sequence, and 7 is not "7".
  absl::Status TakeSequenceId(std::string& out, bool& is_uuid) const {
    const Value* value = Find("sequence_id");
    if (value == nullptr) return absl::OkStatus();
    if (value->has_bool_param() || value->has_double_param() ||
        value->string_param().size() > kLongestSequenceId)
      return Invalid("sequence_id: give an integer, or a string of up to ", kLongestSequenceId,
                     " bytes");
    is_uuid = IsUuid(value->string_param());
    if (!value->string_param().empty()) out = '"' + value->string_param() + '"';
    if (value->int64_param() != 0) out = std::to_string(value->int64_param());
    if (value->uint64_param() != 0) out = std::to_string(value->uint64_param());
    return absl::OkStatus();
  }

 private:
  const Value* Find(const char* name) const {
    const auto found = values_.find(name);
    return found == values_.end() ? nullptr : &found->second;
  }

  const Values& values_;
};

// To pass over one of these would be to answer something other than what was asked.
absl::Status RefuseExtensions(const auto& tensor) {
  for (const char* name : {"shared_memory_region", "classification"}) {
    if (tensor.parameters().contains(name))
      return Invalid(Printable(tensor.name()), ": ", name,
                     ": this server lacks that extension of Triton's");
  }
  return absl::OkStatus();
}

absl::StatusOr<std::vector<OutputRequest>> ReadOutputs(
    const inference::ModelInferRequest& request) {
  const Reader reader(request.parameters());
  OutputRequest grid{std::string(kGridName)};
  std::string listed;
  BEV_RETURN_IF_ERROR(
      reader.Take("grid_dtype", grid.dtype,
                  {{"fp32", RequestedType::kFloat32}, {"fp16", RequestedType::kFloat16}}));
  BEV_RETURN_IF_ERROR(reader.TakeLayout("grid_layout", grid.layout));
  BEV_RETURN_IF_ERROR(reader.Take("outputs", listed));
  std::vector<std::string_view> names = absl::StrSplit(listed, ',', absl::SkipWhitespace());
  if (names.empty()) {
    for (const auto& output : request.outputs()) names.emplace_back(output.name());
  }
  if (names.empty()) names.push_back(kGridName);
  std::vector<OutputRequest> outputs;
  for (const std::string_view padded : names) {
    const std::string name(absl::StripAsciiWhitespace(padded));
    outputs.push_back(name == kGridName ? grid : OutputRequest{name});
  }
  return outputs;
}

}  // namespace

absl::StatusOr<SequenceParameters> ReadSequenceParameters(
    const inference::ModelInferRequest& request) {
  const Reader reader(request.parameters());
  SequenceParameters out;
  for (const absl::Status& status : {
           reader.TakeSequenceId(out.id, out.id_is_uuid),
           reader.Take("sequence_start", out.starts),
           reader.Take("sequence_end", out.ends),
           reader.Take("reset_history", out.resets_history),
       }) {
    BEV_RETURN_IF_ERROR(Within("parameters.", status));
  }
  return out;
}

absl::StatusOr<std::string> ReadModelHash(const inference::ModelInferRequest& request) {
  std::string hash;
  BEV_RETURN_IF_ERROR(Within("parameters.", Reader(request.parameters()).Take("model_hash", hash)));
  return hash;
}

absl::StatusOr<Parameters> ReadParameters(const inference::ModelInferRequest& request) {
  for (const auto& input : request.inputs()) BEV_RETURN_IF_ERROR(RefuseExtensions(input));
  for (const auto& output : request.outputs()) BEV_RETURN_IF_ERROR(RefuseExtensions(output));
  using enum Encoding;
  const Reader reader(request.parameters());
  Parameters out;
  for (const absl::Status& status : {
           reader.Take("key_frame", out.key_frame),
           reader.Take("bit_depth", out.file.bit_depth),
           reader.Take(
               "exif_orientation", out.file.orientation,
               {{"apply", OrientationChoice::kApply}, {"ignore", OrientationChoice::kIgnore}}),
           reader.TakeLayout("features_layout", out.features_layout),
           reader.Take("image_encoding", out.image_encoding,
                       {{"jpeg", kJpeg},
                        {"png", kPng},
                        {"rgb8", kRgb8},
                        {"bgr8", kBgr8},
                        {"grey8", kGrey8},
                        {"nv12", kNv12},
                        {"yuyv", kYuyv},
                        {"uyvy", kUyvy}}),
           reader.Take(
               "yuv_matrix", out.yuv_matrix,
               {{"bt601", RequestedYuvMatrix::kBt601}, {"bt709", RequestedYuvMatrix::kBt709}}),
           reader.Take("full_range", out.full_range),
       }) {
    BEV_RETURN_IF_ERROR(Within("parameters.", status));
  }
  BEV_ASSIGN_OR_RETURN(out.outputs, Within("parameters.", ReadOutputs(request)));
  return out;
}

}  // namespace bevserve::oip

#include "common/rig_json.h"

#include <algorithm>
#include <cmath>
#include <nlohmann/json.hpp>
#include <set>
#include <span>
#include <string>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_join.h"
#include "common/quote.h"
#include "common/rig_reader.h"
#include "common/suggest.h"
#include "kernels/geometry/rig.h"
#include "kernels/status_macros.h"

namespace bevserve {
namespace {

using Json = nlohmann::json;
using Numbers = google::protobuf::RepeatedField<double>;

// The length of the string or comment that `text` starts with, or else 1.
size_t LengthOfFirstPiece(std::string_view text) {
  size_t end = 1;
  if (text.starts_with("//")) {
    end = text.find_first_of("\r\n");
  } else if (text.starts_with("/*")) {
    end = std::min(text.find("*/", 2), text.size()) + 2;
  } else if (text.starts_with('"')) {
    while (end < text.size() && text[end] != '"') end += text[end] == '\\' ? 2 : 1;
    ++end;
  }
  return std::min(end, text.size());
}

// Python's json module writes NaN and Infinity bare, which is not JSON. As strings they get as far
// as a message that names their field.
std::string QuoteNonFinite(std::string_view text) {
  std::string out;
  while (!text.empty()) {
    size_t length = LengthOfFirstPiece(text);
    std::string_view quote;
    for (const std::string_view word : {"NaN", "Infinity", "-Infinity"}) {
      if (!text.starts_with(word)) continue;
      length = word.size();
      quote = "\"";
    }
    absl::StrAppend(&out, quote, text.substr(0, length), quote);
    text.remove_prefix(length);
  }
  return out;
}

// Finds the first syntax error or repeated key. The parser would keep the last of two equal keys
// without a word, and its callback interface takes quadratic time in a list of objects.
class SyntaxCheck final : public nlohmann::json_sax<Json> {
 public:
  const absl::Status& status() const { return status_; }

  bool start_object(size_t /*size*/) override {
    open_objects_.emplace_back();
    return true;
  }
  bool key(std::string& text) override {
    const auto [key, is_new] = open_objects_.back().insert(absl::AsciiStrToLower(text));
    if (!is_new) status_ = Invalid("the key ", Quote(*key), " is given twice");
    return is_new;
  }
  bool end_object() override {
    open_objects_.pop_back();
    return true;
  }
  bool parse_error(size_t /*position*/, const std::string& /*token*/,
                   const Json::exception& error) override {
    const std::string_view what = error.what();
    status_ = Invalid("it is not valid JSON: ", Printable(what.substr(what.find(' ') + 1)));
    return false;
  }

  bool null() override { return true; }
  bool boolean(bool /*value*/) override { return true; }
  bool number_integer(number_integer_t /*value*/) override { return true; }
  bool number_unsigned(number_unsigned_t /*value*/) override { return true; }
  bool number_float(number_float_t /*value*/, const std::string& /*text*/) override { return true; }
  bool string(std::string& /*value*/) override { return true; }
  bool binary(binary_t& /*value*/) override { return true; }
  bool start_array(size_t /*size*/) override { return true; }
  bool end_array() override { return true; }

 private:
  std::vector<std::set<std::string>> open_objects_;  // the keys so far of each, in lower case
  absl::Status status_;
};

absl::StatusOr<Json> ParseJson(std::string_view text) {
  if (text.find('\0') != std::string_view::npos) return Invalid("it is not UTF-8; is it UTF-16?");
  const std::string quoted = QuoteNonFinite(text);
  SyntaxCheck check;
  if (!Json::sax_parse(quoted, &check, Json::input_format_t::json, /*strict=*/true,
                       /*ignore_comments=*/true)) {
    return NoteNoBreakSpace(check.status(), text);
  }
  return Json::parse(quoted, nullptr, /*allow_exceptions=*/false, /*ignore_comments=*/true);
}

// Null, as Python writes None, counts as absent.
const Json* Find(const Json& object, std::string_view key) {
  for (auto member = object.begin(); member != object.end(); ++member) {
    if (absl::AsciiStrToLower(member.key()) == key && !member->is_null()) return &*member;
  }
  return nullptr;
}

absl::Status CheckKeys(const Json& value, std::initializer_list<std::string_view> required,
                       std::initializer_list<std::string_view> optional = {}) {
  std::vector<std::string_view> known(required);
  known.insert(known.end(), optional);
  const std::string names = absl::StrJoin(known, ", ");
  if (!value.is_object()) return Invalid("got ", value.type_name(), "; give an object of ", names);
  for (auto member = value.begin(); member != value.end(); ++member) {
    if (std::ranges::find(known, absl::AsciiStrToLower(member.key())) == known.end()) {
      return Invalid("unknown key ", Quote(member.key()), Suggestion(member.key(), known),
                     " the keys are ", names);
    }
  }
  for (const std::string_view key : required) {
    if (Find(value, key) == nullptr) return Invalid(key, " is missing");
  }
  return absl::OkStatus();
}

absl::StatusOr<double> ReadNumber(const Json& value) {
  if (value.is_number()) return value.get<double>();
  if (!value.is_string()) return Invalid("got ", value.type_name(), " where a number belongs");
  const auto& text = value.get_ref<const std::string&>();
  // SimpleAtod() would also take hexadecimal.
  const bool is_decimal = text.find_first_of("xX") == std::string::npos;
  double number = 0;
  if (is_decimal && absl::SimpleAtod(text, &number)) return number;
  return Invalid("got ", Quote(text), " where a number belongs");
}

absl::StatusOr<int> ReadSide(const Json& value) {
  BEV_ASSIGN_OR_RETURN(const double side, ReadNumber(value));
  if (side == std::round(side) && std::abs(side) < 1e9) return static_cast<int>(side);
  return Invalid(side, " is not a number of pixels");
}

std::span<const Json> ItemsOrItself(const Json& value) {
  return value.is_array() ? std::span(value.get_ref<const Json::array_t&>()) : std::span(&value, 1);
}

// Takes a flat list, or a list of rows, which may be in a batch of one. Rows must have `columns`
// values, unless that is 0.
absl::Status ReadNumbers(const Json& object, std::string_view key, size_t columns, Numbers& out) {
  const Json* list = Find(object, key);
  if (list == nullptr) return absl::OkStatus();
  const auto starts_with_list = [](const Json& value) {
    return value.is_array() && !value.empty() && value.front().is_array();
  };
  while (list->size() == 1 && starts_with_list(*list) && starts_with_list(list->front()))
    list = &list->front();
  for (const Json& row : ItemsOrItself(*list)) {
    if (row.is_array() && !row.empty() && columns != 0 && row.size() != columns) {
      return Invalid(key, ": a row has ", row.size(), " values, not ", columns);
    }
    for (const Json& value : ItemsOrItself(row)) {
      BEV_ASSIGN_OR_RETURN(const double number, Within(absl::StrCat(key, ": "), ReadNumber(value)));
      out.Add(number);
    }
  }
  return absl::OkStatus();
}

// Writers say in several ways that a camera has no distortion.
bool MeansNone(const Json& value) {
  if (value.is_string()) return value.get_ref<const std::string&>().empty();
  return value.empty() || value == false || value == 0;
}

absl::Status ReadDistortion(const Json& value, v1::Distortion& out) {
  BEV_RETURN_IF_ERROR(CheckKeys(value, {"model", "coefficients"}));
  const Json& name = *Find(value, "model");
  const std::string text = name.is_string() ? name.get<std::string>() : name.type_name();
  v1::LensModel model{};
  if (!v1::LensModel_Parse("LENS_MODEL_" + absl::AsciiStrToUpper(text), &model)) {
    return Invalid("model: got ", Quote(text), "; give one of ", kLensNames);
  }
  out.set_model(model);
  return ReadNumbers(value, "coefficients", 0, *out.mutable_coefficients());
}

absl::Status ReadCamera(const Json& value, v1::Camera& out) {
  const Json* name = value.is_object() ? Find(value, "name") : nullptr;
  if (name != nullptr && name->is_string()) out.set_name(name->get<std::string>());
  BEV_RETURN_IF_ERROR(CheckKeys(value, {"name", "width", "height", "intrinsics", "camera_to_ego"},
                                {"distortion", "image_to_input"}));
  if (out.name().empty()) return Invalid("name: give a string that is not empty");
  BEV_ASSIGN_OR_RETURN(const int width, Within("width: ", ReadSide(*Find(value, "width"))));
  BEV_ASSIGN_OR_RETURN(const int height, Within("height: ", ReadSide(*Find(value, "height"))));
  out.set_width(width);
  out.set_height(height);
  BEV_RETURN_IF_ERROR(ReadNumbers(value, "intrinsics", 3, *out.mutable_intrinsics()));
  // The message, unlike the file, must have the constant last row.
  if (out.intrinsics_size() == 6) {
    for (const double last : {0, 0, 1}) out.add_intrinsics(last);
  }
  BEV_RETURN_IF_ERROR(ReadNumbers(value, "camera_to_ego", 4, *out.mutable_camera_to_ego()));
  BEV_RETURN_IF_ERROR(ReadNumbers(value, "image_to_input", 3, *out.mutable_image_to_input()));
  const Json* distortion = Find(value, "distortion");
  if (distortion == nullptr || MeansNone(*distortion)) return absl::OkStatus();
  return Within("distortion: ", ReadDistortion(*distortion, *out.mutable_distortion()));
}

}  // namespace

absl::StatusOr<v1::Rig> ParseRigJson(std::string_view json) {
  BEV_ASSIGN_OR_RETURN(const Json root, ParseJson(json));
  BEV_RETURN_IF_ERROR(CheckKeys(root, {"cameras"}, {"ego_to_grid", "stationary"}));
  const Json& cameras = *Find(root, "cameras");
  if (!cameras.is_array()) return Invalid("cameras: got ", cameras.type_name(), "; give a list");
  v1::Rig rig;
  for (size_t i = 0; i < cameras.size(); ++i) {
    v1::Camera& camera = *rig.add_cameras();
    const absl::Status status = ReadCamera(cameras[i], camera);
    BEV_RETURN_IF_ERROR(Within(CameraLabel(i, camera.name()) + ": ", status));
  }
  BEV_RETURN_IF_ERROR(ReadNumbers(root, "ego_to_grid", 4, *rig.mutable_ego_to_grid()));
  if (const Json* stationary = Find(root, "stationary")) {
    if (!stationary->is_boolean())
      return Invalid("stationary: got ", stationary->type_name(), "; give true or false");
    rig.set_stationary(stationary->get<bool>());
  }
  return rig;
}

}  // namespace bevserve

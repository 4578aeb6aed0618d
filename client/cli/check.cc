#include <algorithm>
#include <cmath>
#include <format>
#include <iostream>
#include <nlohmann/json.hpp>
#include <numbers>

#include "absl/strings/str_join.h"
#include "client/cli/commands.h"
#include "client/cli/drawing/coverage.h"
#include "client/cli/image_file.h"
#include "client/cli/request.h"
#include "client/cli/write_file.h"
#include "client/cpp/sample.h"
#include "common/codec/exif.h"
#include "common/diagnosis.h"
#include "common/read_file.h"
#include "common/rig_json.h"
#include "common/rig_reader.h"

namespace bevserve::cli {
namespace {

using Json = nlohmann::ordered_json;

// A check without a server uses this preset's geometry.
constexpr std::string_view kDefaultPreset = "bevdet-r50";

absl::StatusOr<ViewTransform> DefaultView() {
  ViewTransform view{.input = {704, 256}, .fit = Fit::kWidth, .stride = 16};
  BEV_ASSIGN_OR_RETURN(view.depths, MakeDepths({1, 60, 1}, DepthSpacing::kLinear));
  BEV_ASSIGN_OR_RETURN(view.grid, MakeGrid({-51.2, 51.2, 0.8}, {-51.2, 51.2, 0.8}, {-5, 3, 8}));
  return view;
}

absl::StatusOr<ViewTransform> ViewOf(const v1::Model& model) {
  const v1::Preprocessing& steps = model.preprocessing();
  ViewTransform view{.input = {model.input_width(), model.input_height()},
                     .fit = steps.fit() == v1::FIT_WIDTH ? Fit::kWidth : Fit::kCover,
                     .bottom_margin = steps.bottom_margin(),
                     .stride = std::min(model.input_width() / std::max(model.feature_width(), 1),
                                        model.input_height() / std::max(model.feature_height(), 1)),
                     .depths = {model.depths().begin(), model.depths().end()}};
  if (model.depth_along() == v1::DEPTH_ALONG_RAY) view.depth_along = DepthAlong::kRay;
  if (steps.resize_scale() > 0) view.resize_scale = steps.resize_scale();
  const auto range = [](const v1::GridAxis& axis) {
    return Range{axis.origin(), axis.origin() + axis.cells() * axis.cell_size(), axis.cell_size()};
  };
  const v1::Grid& grid = model.grid();
  BEV_ASSIGN_OR_RETURN(
      view.grid,
      MakeGrid(range(grid.x()), range(grid.y()), range(grid.z()), Axes::kYX,
               grid.rounding() == v1::ROUNDING_FLOOR ? Rounding::kFloor : Rounding::kTruncate));
  return view;
}

absl::StatusOr<ViewTransform> ChooseView(const CheckFlags& flags) {
  if (flags.model.empty()) return DefaultView();
  BEV_ASSIGN_OR_RETURN(const v1::ListModelsResponse server,
                       Describe(Connect(flags.server), flags.server));
  const auto model = std::ranges::find(server.models(), flags.model, &v1::Model::name);
  if (model != server.models().end()) return ViewOf(*model);
  return absl::NotFoundError(
      absl::StrCat(Quote(flags.model), " is not among those that `bevctl models` lists"));
}

// Degrees from the optical axis to the last pixel that has a ray, on the way to `edge`.
double AngleToward(const Camera& camera, Vec2 edge) {
  const Vec2 seen = Apply(Inverse(camera.intrinsics).value_or(Affine2()), edge);
  constexpr int kSteps = 1000;
  for (int step = kSteps; step > 0; --step) {
    const Vec3 ray = Unproject(camera.lens, {seen.x * step / kSteps, seen.y * step / kSteps});
    const double angle = std::atan2(std::hypot(ray.x, ray.y), ray.z);
    if (!std::isnan(angle)) return angle * 180 / std::numbers::pi;
  }
  return 0;
}

Json DescribeCamera(const Camera& camera, int64_t points, int64_t frustum_points) {
  const Vec3 at = Translation(camera.camera_to_ego);
  const Attitude attitude = AttitudeOf(camera.camera_to_ego);
  const Vec2 centre = Apply(camera.intrinsics, {0, 0});
  const Vec2 far{static_cast<double>(camera.size.width), static_cast<double>(camera.size.height)};
  return {{"name", camera.name},
          {"position", {at.x, at.y, at.z}},
          {"heading", attitude.heading},
          {"pitch", attitude.pitch},
          {"roll", attitude.roll},
          {"field_of_view",
           {AngleToward(camera, {0, centre.y}) + AngleToward(camera, {far.x, centre.y}),
            AngleToward(camera, {centre.x, 0}) + AngleToward(camera, {centre.x, far.y})}},
          {"points_in_grid", points},
          {"share_in_grid", static_cast<double>(points) / static_cast<double>(frustum_points)}};
}

absl::Status CheckImages(const std::vector<v1::Tensor>& images, const Rig& rig,
                         const ViewTransform& view, std::vector<Finding>& findings) {
  for (const Camera& camera : rig.cameras) {
    const auto image = std::ranges::find(images, camera.name, &v1::Tensor::camera);
    if (image == images.end()) continue;
    const std::string file(image->data());
    const std::string label = absl::StrCat("the image of ", Quote(camera.name), ": ");
    BEV_ASSIGN_OR_RETURN(const ImageSize size, Within(label, SizeOfImage(file)));
    BEV_ASSIGN_OR_RETURN(const Orientation orientation,
                         Within(label, Orientation::Choose(file, OrientationChoice::kApply)));
    if (!orientation.is_upright()) {
      findings.push_back({"orientation",
                          {camera.name},
                          "the image has an EXIF orientation; send it with --exif-orientation "
                          "apply if the calibration is of the turned picture, or else ignore",
                          /*is_problem=*/false});
    }
    const ImageSize expected = PreprocessingFor(view, camera).expected;
    const auto fits = [&](ImageSize each) {
      return each.width == expected.width && each.height == expected.height;
    };
    if (fits(size) || fits(orientation.Turned(size))) continue;
    findings.push_back(
        {"resolution",
         {camera.name},
         std::format("the image is {}x{}, but the calibration is for another resolution, {}x{}",
                     size.width, size.height, expected.width, expected.height)});
  }
  return absl::OkStatus();
}

void Print(const Json& cameras, const std::vector<Finding>& findings, const CheckFlags& flags) {
  std::cout << "In metres and degrees: x is forward, heading is to the left and pitch is down. The "
               "grid is "
            << Printable(flags.model.empty() ? kDefaultPreset : flags.model) << "'s.\n\n"
            << "       X       Y       Z  HEADING  PITCH   ROLL  VIEW WxH  IN GRID  CAMERA\n";
  for (size_t i = 0; i < cameras.size(); ++i) {
    const Json& camera = cameras[i];
    const auto at = camera["position"].get<std::array<double, 3>>();
    const auto view = camera["field_of_view"].get<std::array<double, 2>>();
    const auto number = [&](const char* key) { return camera[key].get<double>(); };
    std::cout << std::format(
        "{:8.2f}{:8.2f}{:8.2f} {:8.1f} {:6.1f} {:6.1f} {:5.0f}x{:<3.0f} {:7.1f}%  {}{}\n", at[0],
        at[1], at[2], number("heading"), number("pitch"), number("roll"), view[0], view[1],
        100 * number("share_in_grid"), Printable(camera["name"].get<std::string>()),
        flags.png.empty() ? "" : std::format(" ({})", ColourOf(i)));
  }
  std::cout << (findings.empty() ? "\nNothing looks wrong.\n" : "\n");
  for (const Finding& finding : findings) {
    const bool all = cameras.size() > 1 && finding.cameras.size() == cameras.size();
    std::cout << std::format("{}: {}: {}\n", finding.is_problem ? "problem" : "note",
                             all ? "all cameras" : Printable(absl::StrJoin(finding.cameras, ", ")),
                             finding.message);
  }
}

void PrintJson(const Json& cameras, const std::vector<Finding>& findings) {
  Json report{{"cameras", cameras}, {"findings", Json::array()}};
  for (const auto& [cause, names, message, is_problem] : findings) {
    report["findings"].push_back(
        {{"cause", cause}, {"cameras", names}, {"message", message}, {"is_problem", is_problem}});
  }
  std::cout << report.dump() << '\n';
}

}  // namespace

absl::Status Check(const CheckFlags& flags) {
  std::error_code unreadable;
  const std::filesystem::path given = flags.rig;
  const bool sample = std::filesystem::is_directory(given, unreadable);
  BEV_ASSIGN_OR_RETURN(const v1::Rig message,
                       ParseFile(sample ? given / "rig.json" : given, ParseRigJson));
  BEV_ASSIGN_OR_RETURN(const Rig rig, ReadRig(message));
  BEV_ASSIGN_OR_RETURN(const ViewTransform view, ChooseView(flags));
  BEV_ASSIGN_OR_RETURN(const Projection projection, MakeProjection(view, rig));
  const Coverage coverage = CoverageOf(projection);

  std::vector<Finding> findings = Diagnose(rig);
  if (sample) {
    BEV_ASSIGN_OR_RETURN(const std::vector<v1::Tensor> images, client::LoadImages(given, message));
    BEV_RETURN_IF_ERROR(CheckImages(images, rig, view, findings));
  }
  Json cameras = Json::array();
  Finding outside{"outside", {}, "no point falls in the grid"};
  for (size_t i = 0; i < rig.cameras.size(); ++i) {
    cameras.push_back(DescribeCamera(rig.cameras[i], coverage.points[i],
                                     projection.shape.points() / projection.shape.cameras));
    if (coverage.points[i] == 0) outside.cameras.push_back(rig.cameras[i].name);
  }
  if (!outside.cameras.empty()) findings.push_back(outside);
  flags.json ? PrintJson(cameras, findings) : Print(cameras, findings, flags);

  if (!flags.png.empty()) {
    BEV_ASSIGN_OR_RETURN(const Canvas picture, DrawCoverage(coverage, projection, message));
    BEV_ASSIGN_OR_RETURN(const std::string png, picture.EncodePng());
    BEV_RETURN_IF_ERROR(WriteFile(flags.png, png));
  }
  if (std::ranges::none_of(findings, &Finding::is_problem)) return absl::OkStatus();
  return absl::FailedPreconditionError("the calibration looks wrong");
}

}  // namespace bevserve::cli

#include "client/cli/drawing/result_picture.h"

#include <algorithm>
#include <cmath>
#include <format>
#include <map>
#include <vector>

#include "client/cli/drawing/box_picture.h"
#include "client/cli/drawing/grid_picture.h"
#include "client/cli/drawing/legend.h"
#include "client/cli/drawing/map_picture.h"
#include "client/cli/image_file.h"
#include "client/cpp/sample.h"
#include "common/codec/decode.h"
#include "common/rig_reader.h"
#include "kernels/limits.h"
#include "kernels/status_macros.h"

namespace bevserve::cli {
namespace {

using Boxes = std::vector<client::DetectedBox>;

constexpr double kImageSide = 704;  // a larger image is shrunk to this, in pixels
constexpr int kGap = 4;             // between pictures
constexpr double kGridBrightnessUnderBoxes = 0.4;

// In rows of `columns`.
Canvas Arrange(const std::vector<Canvas>& pictures, size_t columns) {
  std::vector<std::array<int, 2>> corners;
  int left = 0;
  int top = 0;
  int width = 0;
  int height = 0;
  for (const Canvas& picture : pictures) {
    if (!corners.empty() && corners.size() % columns == 0) {
      left = 0;
      top = height + kGap;
    }
    corners.push_back({left, top});
    width = std::max(width, left + picture.width());
    height = std::max(height, top + picture.height());
    left += picture.width() + kGap;
  }
  Canvas canvas(width, height, kBlack);
  for (size_t i = 0; i < pictures.size(); ++i)
    canvas.Paste(corners[i][0], corners[i][1], pictures[i]);
  return canvas;
}

// From the pixels of an image of one size to those of the same image at another.
Affine2 Resizing(ImageSize from, ImageSize to) {
  const double x = static_cast<double>(to.width) / from.width;
  const double y = static_cast<double>(to.height) / from.height;
  return {{{{x, 0, (x - 1) / 2}, {0, y, (y - 1) / 2}}}};
}

absl::StatusOr<Canvas> DrawCamera(const v1::Tensor& file, const Camera& camera, const Rig& rig,
                                  const v1::Model& model, FileOptions options, const Boxes& boxes) {
  const std::string bytes(file.data());
  BEV_ASSIGN_OR_RETURN(const ImageSize stored, SizeOfImage(bytes));
  BEV_ASSIGN_OR_RETURN(const Orientation orientation,
                       Orientation::Choose(bytes, options.orientation));
  const ImageSize size = orientation.Turned(stored);
  if (std::min(size.width, size.height) < 1 || std::max(size.width, size.height) > kMaxImageSide) {
    return Invalid("the image is ", size.width, "x", size.height, "; each side must be 1 to ",
                   kMaxImageSide);
  }
  Canvas image(size.width, size.height, kBlack);
  BEV_RETURN_IF_ERROR(
      DecodeUpright(bytes, size, options, reinterpret_cast<uint8_t*>(image.pixels().data())));
  const double scale = std::min(1.0, kImageSide / std::max(size.width, size.height));
  const ImageSize shown{static_cast<int>(std::ceil(scale * size.width - 1e-6)),
                        static_cast<int>(std::ceil(scale * size.height - 1e-6))};
  const bool already_cropped =
      camera.image_to_input && size == ImageSize{model.input_width(), model.input_height()};
  const Affine2 image_to_canvas = already_cropped ? Resizing(size, shown) * *camera.image_to_input
                                                  : Resizing(camera.size, shown);
  Canvas canvas = image.Shrunk(shown.width, shown.height);
  DrawBoxesOnImage(boxes, camera, rig.ego_to_grid, image_to_canvas, canvas);
  const int label_width = static_cast<int>(camera.name.size()) * Canvas::kLetterWidth;
  canvas.Fill(0, 0, label_width + 2 * kGap, Canvas::kTextHeight + 2 * kGap, kBlack);
  canvas.Write(kGap, kGap, camera.name, kInk);
  return canvas;
}

// One for each camera that has an image in the sample, even if the frame was sent as tensors.
absl::StatusOr<std::vector<Canvas>> DrawCameras(const FrameFlags& flags, const Request& request,
                                                const Boxes& boxes) {
  BEV_ASSIGN_OR_RETURN(const Rig rig, ReadRig(request.frame.rig()));
  BEV_ASSIGN_OR_RETURN(const std::vector<v1::Tensor> files,
                       client::LoadImages(flags.sample, request.frame.rig()));
  std::vector<Canvas> pictures;
  for (const v1::Tensor& file : files) {
    const auto camera = std::ranges::find(rig.cameras, file.camera(), &Camera::name);
    BEV_ASSIGN_OR_RETURN(Canvas picture,
                         Within(CameraLabel(camera - rig.cameras.begin(), camera->name) + ": ",
                                DrawCamera(file, *camera, rig, request.model, flags.file, boxes)));
    pictures.push_back(std::move(picture));
  }
  return pictures;
}

// `grid` is the result's output of that name, or null.
absl::StatusOr<Canvas> DrawBoxesOverGrid(const v1::Tensor* grid, const v1::FrameResult& result,
                                         const Request& request, const Boxes& boxes) {
  const v1::Grid& ground = grid != nullptr ? result.grid() : request.model.grid();
  const TopView view(ground.x(), ground.y(), request.frame.rig());
  Canvas canvas = view.Draw({});
  if (grid != nullptr) {
    BEV_ASSIGN_OR_RETURN(canvas,
                         DrawGrid(*grid, ground, request.frame.rig(), kGridBrightnessUnderBoxes));
  }
  DrawBoxesFromAbove(boxes, view, canvas);
  std::map<int, int> counts;
  std::map<int, std::string> classes;
  for (const client::DetectedBox& box : boxes)
    classes[box.label] = std::format("{} {}", box.class_name, ++counts[box.label]);
  return WithLegend(canvas, std::format("boxes: {}", boxes.size()), classes);
}

}  // namespace

absl::StatusOr<Canvas> DrawResult(const v1::FrameResult& result, const Request& request,
                                  const InferFlags& flags) {
  const auto found = std::ranges::find(result.outputs(), "grid", &v1::Tensor::name);
  const v1::Tensor* grid = found != result.outputs().end() ? &*found : nullptr;
  std::vector<Canvas> panels;
  std::vector<Canvas> cameras;
  if (std::ranges::any_of(result.outputs(), client::HoldsBoxes)) {
    BEV_ASSIGN_OR_RETURN(Boxes boxes, client::ReadBoxes(result));
    std::erase_if(boxes, [&](const auto& box) { return box.score < flags.min_score; });
    std::ranges::stable_sort(boxes, {}, &client::DetectedBox::score);  // the best end up on top
    BEV_ASSIGN_OR_RETURN(Canvas panel, DrawBoxesOverGrid(grid, result, request, boxes));
    panels.push_back(std::move(panel));
    BEV_ASSIGN_OR_RETURN(cameras, DrawCameras(flags.frame, request, boxes));
  } else if (grid != nullptr) {
    BEV_ASSIGN_OR_RETURN(Canvas panel, DrawGrid(*grid, result.grid(), request.frame.rig()));
    panels.push_back(std::move(panel));
  }
  for (const v1::Tensor& output : result.outputs()) {
    if (!IsClassMap(output)) continue;
    BEV_ASSIGN_OR_RETURN(Canvas panel, DrawClassMap(output, request.frame.rig()));
    panels.push_back(std::move(panel));
  }
  if (panels.empty()) {
    return Invalid(
        "--png needs grid, boxes or a map of classes among --outputs; "
        "--out-dir writes the others");
  }
  if (!cameras.empty())
    panels.push_back(Arrange(cameras, static_cast<size_t>(std::ceil(std::sqrt(cameras.size())))));
  return Arrange(panels, panels.size());
}

}  // namespace bevserve::cli

#include "client/cli/drawing/map_picture.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <vector>

#include "absl/strings/ascii.h"
#include "client/cli/drawing/legend.h"
#include "client/cli/drawing/top_view.h"
#include "client/cpp/tensor.h"
#include "common/quote.h"
#include "kernels/status_macros.h"

namespace bevserve::cli {
namespace {

constexpr int kNoClass = -1;
constexpr int kMostClasses = 256;
constexpr double kLowestBrightness = 0.55;  // of the lowest level of voxels

// An axis that a tensor lacks has one cell.
struct Axis {
  bool present = false;
  int64_t cells = 1;
  int64_t stride = 0;
  v1::GridAxis geometry;
};

Axis FindAxis(const v1::Tensor& tensor, std::string_view name) {
  Axis axis;
  if (tensor.axes_size() != tensor.shape_size()) return axis;
  int64_t stride = 1;
  for (int i = tensor.axes_size(); i-- > 0; stride *= tensor.shape(i)) {
    if (tensor.axes(i).name() != name) continue;
    axis = {.present = true, .cells = tensor.shape(i), .stride = stride};
    axis.geometry.set_origin(tensor.axes(i).origin());
    axis.geometry.set_cell_size(tensor.axes(i).cell_size());
    axis.geometry.set_cells(static_cast<int>(axis.cells));
  }
  return axis;
}

bool IsFloating(const v1::Tensor& tensor) {
  return tensor.dtype() == v1::DATA_TYPE_FP32 || tensor.dtype() == v1::DATA_TYPE_FP16;
}

// The class of each cell of a map, or each voxel, whatever the tensor's form.
class ClassMap {
 public:
  ClassMap(const v1::Tensor& tensor, std::vector<float> values)
      : x(FindAxis(tensor, "x")),
        y(FindAxis(tensor, "y")),
        z(FindAxis(tensor, "z")),
        classes_(FindAxis(tensor, "class")),
        values_(std::move(values)),
        scores_(IsFloating(tensor) && classes_.cells > 1) {}

  // False for masks, in which a cell may have no class.
  bool labels_every_cell() const { return scores_ || !classes_.present; }

  // `cell` is y * (cells along x) + x.
  int At(int64_t cell, int64_t level) const {
    const int64_t first = cell % x.cells * x.stride + cell / x.cells * y.stride + level * z.stride;
    if (!classes_.present) {
      const float label = values_[first];
      return label >= 0 && label < kMostClasses ? static_cast<int>(label) : kNoClass;
    }
    // Of masks the last one shows, since thin classes such as dividers are listed after areas.
    int found = kNoClass;
    float best = -INFINITY;
    for (int c = 0; c < classes_.cells; ++c) {
      const float value = values_[first + c * classes_.stride];
      if (!(value > (scores_ ? best : 0))) continue;
      found = c;
      best = value;
    }
    return found;
  }

  const Axis x;
  const Axis y;
  const Axis z;

 private:
  Axis classes_;
  std::vector<float> values_;
  bool scores_;  // the class axis holds scores to compare, rather than masks
};

// The class of the voxels that one sees through: the one whose name says so, or else the commonest.
int EmptyClass(const v1::Tensor& tensor, const ClassMap& map) {
  if (map.z.cells == 1 || !map.labels_every_cell()) return kNoClass;
  for (int label = 0; label < tensor.class_names_size(); ++label) {
    const std::string name = absl::AsciiStrToLower(tensor.class_names(label));
    if (name == "free" || name == "empty") return label;
  }
  std::map<int, int64_t> counts;
  for (int64_t cell = 0; cell < map.x.cells * map.y.cells; ++cell) {
    for (int64_t level = 0; level < map.z.cells; ++level) ++counts[map.At(cell, level)];
  }
  return std::ranges::max_element(counts, {}, [](const auto& entry) { return entry.second; })
      ->first;
}

std::string NameOf(const v1::Tensor& tensor, int label) {
  return label < tensor.class_names_size() ? tensor.class_names(label)
                                           : absl::StrCat("class ", label);
}

}  // namespace

bool IsClassMap(const v1::Tensor& output) {
  return FindAxis(output, "x").present && FindAxis(output, "y").present &&
         (FindAxis(output, "class").present || !IsFloating(output));
}

absl::StatusOr<Canvas> DrawClassMap(const v1::Tensor& output, const v1::Rig& rig) {
  BEV_ASSIGN_OR_RETURN(std::vector<float> values, client::ToFloats(output));
  const bool has_values = !values.empty();
  const ClassMap map(output, std::move(values));
  if (!has_values || !(map.x.geometry.cell_size() > 0 && map.y.geometry.cell_size() > 0))
    return Invalid("the output ", Quote(output.name()), " covers no ground");

  const int empty = EmptyClass(output, map);
  std::vector<Rgb> cells(map.x.cells * map.y.cells, kBackground);
  std::map<int, std::string> seen;
  for (int64_t cell = 0; cell < std::ssize(cells); ++cell) {
    for (int64_t level = map.z.cells; level-- > 0;) {
      const int label = map.At(cell, level);
      if (label == kNoClass || label == empty) continue;
      const double height = map.z.cells > 1 ? static_cast<double>(level) / (map.z.cells - 1) : 1;
      cells[cell] = Dimmed(ColourOfClass(label), std::lerp(kLowestBrightness, 1.0, height));
      if (!seen.contains(label)) seen[label] = NameOf(output, label);
      break;
    }
  }
  std::string title = output.name();
  if (map.z.cells > 1) title += ": the highest voxels, lower is darker";
  if (empty != kNoClass) absl::StrAppend(&title, ", without ", NameOf(output, empty));
  return WithLegend(TopView(map.x.geometry, map.y.geometry, rig).Draw(cells), title, seen);
}

}  // namespace bevserve::cli

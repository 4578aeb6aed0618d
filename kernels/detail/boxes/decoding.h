// CenterPoint's decoding of a head's maps into boxes, as mmdet3d's CenterHead.get_bboxes does it.
// docs/boxes.md has the rules. cpu::DecodeBoxes() and gpu::DecodeBoxesAsync() carry them out.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <limits>

#include "kernels/geometry/grid.h"
#include "kernels/views.h"

namespace bevserve {

struct BoxLimits {
  // These two keep a decoding small enough to pass to a kernel by value.
  static constexpr int kTasks = 16;
  static constexpr int kClasses = 64;
  // Of one task. A block has a thread for each, and a warp has a bit for each.
  static constexpr int kCandidates = 1024;
  // In one task's heat map. A sort key has this many bits for the index.
  static constexpr int kIndexBits = 28;
};

// A row of the output. The centre is the box's own, not that of its floor.
struct Box {
  static constexpr int kColumns = 11;

  float x, y, z;
  float length, width, height;
  float yaw;  // of the length, anticlockwise from x
  float vx, vy;
  float score;
  float label;  // counts through the classes of all the tasks
};
static_assert(sizeof(Box) == Box::kColumns * sizeof(float));

// Where a box's centre may be. The borders count as inside.
struct CentreRange {
  static constexpr float kAny = std::numeric_limits<float>::infinity();

  std::array<float, 3> low{-kAny, -kAny, -kAny};
  std::array<float, 3> high{kAny, kAny, kAny};
};

// Classes that share their maps, and whose boxes suppress each other.
struct BoxTask {
  int first_class = 0;
  int classes = 0;
  bool circle_nms = false;
  float threshold = 0;  // for circle NMS the squared distance, and else the IoU
};

// How the maps give a box's sides and its yaw.
enum class BoxConvention : uint8_t {
  kV1,         // mmdet3d's: length first, and then the sine before the cosine
  kV0,         // mmdet3d's before 1.0: width first, and yaw clockwise from -y
  kOpenPcdet,  // as kV1, with the cosine before the sine
};

struct BoxDecoding {
  int task_count = 0;
  std::array<BoxTask, BoxLimits::kTasks> tasks{};
  std::array<float, BoxLimits::kClasses> nms_scales{};  // of each class's size, for the IoU alone

  int rows = 0;  // of the maps
  int columns = 0;
  Axes axes = Axes::kYX;
  std::array<float, 2> origin{};     // x and y of the maps' corner
  std::array<float, 2> cell_size{};  // likewise
  bool log_sizes = true;
  BoxConvention convention = BoxConvention::kV1;
  bool height_is_of_top = false;   // or else of the centre
  bool heatmap_is_scores = false;  // or else logits
  float velocity_scale = 1;

  int max_num = 0;  // how many of a task's best cells become candidates
  float score_threshold = 0;
  CentreRange before_nms;
  int pre_max_size = BoxLimits::kCandidates;   // only for rotated NMS
  int post_max_size = BoxLimits::kCandidates;  // of one task
  CentreRange after_nms;                       // only for rotated NMS

  constexpr int cells() const { return rows * columns; }
  constexpr int most_boxes() const { return task_count * std::min(max_num, post_max_size); }
};

// One task's maps, each [planes,rows,columns].
enum class BoxMap : uint8_t { kHeatmap, kReg, kHeight, kDim, kRot, kVel, kCount };

struct TaskMaps {
  struct View {
    const void* data = nullptr;  // null only for kVel, which then counts as zeros
    DType dtype = DType::kFloat32;
  };

  constexpr const View& operator[](BoxMap map) const { return views[static_cast<size_t>(map)]; }

  std::array<View, static_cast<size_t>(BoxMap::kCount)> views;
};

using BoxMaps = std::array<TaskMaps, BoxLimits::kTasks>;

struct BoxReport {
  int32_t count = 0;
  // Set to 1 if a heat map holds NaN or infinity, or a candidate does. Such a candidate is dropped.
  int32_t non_finite = 0;
};

}  // namespace bevserve

// A frame's work as a list of steps. Each file in this folder sets up one step: from the shapes of
// its inputs it reserves the memory that it needs, and says where its result will be.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <vector>

#include <span>
#include "absl/functional/any_invocable.h"
#include "absl/functional/function_ref.h"
#include "kernels/cpu/thread_pool.h"
#include "server/core/frame.h"
#include "server/core/stages.h"
#include "server/device/backend.h"
#include "server/runtime/network.h"
#include "server/steps/frame_events.h"
#include "server/steps/jpeg_checks.h"

namespace bevserve {

// Where some of a frame's bytes will be, known before any of its memory is allocated.
struct Buffer {
  enum class Space : uint8_t {
    kNone,
    kDevice,   // the frame's one block of the device's memory
    kStaging,  // its pinned input buffer
    kReply,
    kKept,    // what it leaves on the device for later frames, from its turn on
    kShared,  // a client's region, from `shared_start`
  };

  Space space = Space::kNone;
  int64_t offset = 0;
  const std::byte* shared_start = nullptr;

  explicit operator bool() const { return space != Space::kNone; }
  Buffer operator+(int64_t bytes) const { return {space, offset + bytes, shared_start}; }
};

// The start of each space, for one frame.
struct FrameMemory {
  std::byte* device = nullptr;
  std::byte* staging = nullptr;
  std::byte* reply = nullptr;
  std::byte* kept = nullptr;

  // Null for Space::kNone. No step writes to a shared input.
  template <typename T = std::byte>
  T* At(Buffer buffer) const {
    const std::array<std::byte*, 6> starts{
        nullptr, device, staging, reply, kept, const_cast<std::byte*>(buffer.shared_start)};
    return buffer ? reinterpret_cast<T*>(starts[static_cast<size_t>(buffer.space)] + buffer.offset)
                  : nullptr;
  }
};

// What loading found out, which the shapes alone do not tell.
struct Loaded {
  std::vector<SourceImage> images;     // on the device, in whichever format their decoder gave
  std::vector<absl::Cord> files;       // that the device may still be reading
  std::unique_ptr<JpegChecks> checks;  // of the files that the device took, if any
  int jpegs_on_device = 0;
  int jpegs_on_host = 0;
};

struct LoadContext {
  const Frame& frame;
  Stream& stream;
  const FrameEvents& events;
  JpegDecoder* jpeg_decoder;  // null if the host must decode
  cpu::ThreadPool& threads;
  bool alone;  // no other frame is under way
  const FrameMemory& memory;
  // Makes `memory.staging` this large. Call it at most once.
  absl::FunctionRef<absl::Status(int64_t bytes)> take_staging;
  // For the watchdog. Fails if the frame is no longer wanted.
  absl::FunctionRef<absl::Status()> note_progress;
  Loaded& loaded;
};

// A program's first step, and the only one that works on the host. It checks and decodes the
// inputs, records Moment::kUploading, and enqueues their upload. Once it has returned OK, only
// Loaded::checks and the frame's flags can still find fault with them.
using Loader = absl::AnyInvocable<absl::Status(const LoadContext&) const>;

// One place in a frame's history.
struct EarlierFrame {
  bool is_missing = true;  // if so, the rest are unset
  FrameMemory memory;      // only Space::kKept, which has the same layout as the current frame's
  Affine3 grid_now_to_then;
  struct Camera {
    int row = 0;  // in that frame's tensors
    Affine3 now_to_then;
  };
  // For each of the current frame's cameras, and empty for one that the earlier frame lacked.
  std::vector<std::optional<Camera>> cameras;
  // For its cameras as seen from the current grid. Ready at Moment::kEarlierFramesPlanned.
  std::shared_ptr<const BackendPlan> plan;
};

struct StepContext {
  const Frame& frame;
  Stream& stream;
  const FrameMemory& memory;
  const FrameEvents& events;
  const Loaded& loaded;
  const BackendPlan& plan;
  bool plan_is_new;                                 // and so ready only at Moment::kPlanned
  std::span<const EarlierFrame> earlier;            // newest first, from the frame's turn on
  double velocity_scale;                            // likewise; see HistoryReport
  absl::FunctionRef<absl::Status()> note_progress;  // as in LoadContext
};

// Some kernels or copies. Enqueuing them neither allocates nor waits.
struct Step {
  using EnqueueAsync = absl::AnyInvocable<absl::Status(const StepContext&) const>;

  Stage stage;
  EnqueueAsync enqueue_async;
};

struct NetworkCall {
  Network* network = nullptr;
  Stage stage = Stage::kEncode;
  const char* role = "";  // for errors
  int rows = 0;
  bool may_share = true;
  std::vector<Buffer> inputs;
  std::vector<Buffer> outputs;
};

// Steps that are enqueued together on one stream. Each segment but the last ends where the frame
// waits for others: at a network, or for its turn in its sequence.
struct Segment {
  std::vector<Step> steps;
  std::optional<NetworkCall> network_call;
  bool awaits_turn = false;

  bool is_last() const { return !network_call && !awaits_turn; }
};

// What a frame needs at its turn.
struct HistoryNeeds {
  int64_t kept_bytes = 0;
  std::string kept_format;  // two frames can read each other's Space::kKept if they have the same
  std::optional<PoolKernel> pool_kernel;  // set if earlier frames need plans
};

// All that one frame does on one device, and the memory that this takes.
struct Program {
  Loader load;
  // Whether the loader has work for the host before the device gets any. The device may as well
  // build the plan meanwhile.
  bool host_works_first = false;
  std::vector<Segment> segments;
  // The only steps that write where a client can see. They run once every check has passed.
  std::vector<Step> reply;
  PoolKernel pool_kernel = PoolKernel::kGather;
  HistoryNeeds history;

  int64_t block_bytes = 0;   // of Space::kDevice
  int64_t device_bytes = 0;  // that, Space::kKept, the plans, and what kernels take for themselves
  int64_t host_bytes = 0;    // the most that loading can take
};

}  // namespace bevserve

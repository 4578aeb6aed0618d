// One frame's work, in a form that names no particular step. The steps in server/steps fill it in
// through a ProgramBuilder, and the executor runs its parts in the order in which Program has them.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <optional>
#include <vector>

#include "absl/functional/any_invocable.h"
#include "absl/functional/function_ref.h"
#include "kernels/cpu/thread_pool.h"
#include "kernels/status_macros.h"
#include "server/core/budget.h"
#include "server/core/by_type.h"
#include "server/core/frame.h"
#include "server/core/result.h"
#include "server/program/buffer.h"
#include "server/program/frame_events.h"
#include "server/program/sequence_state.h"
#include "server/runtime/network.h"

namespace bevserve {

// What the steps keep for each device and for each slot: see server/steps/resources.h.
struct DeviceResources;
struct SlotResources;

// Something of a step's own, which lasts as long as a frame or a model.
class StepData {
 public:
  virtual ~StepData() = default;
};

// The streams that a frame has enqueued work on. After a failure, the executor waits for each.
struct UsedStreams {
  Stream& Use(Stream& stream) {
    if (std::ranges::count(streams, &stream) == 0) streams.push_back(&stream);
    return stream;
  }

  std::vector<Stream*> streams;
};

// For the watchdog. Fails if the frame is no longer wanted.
using NoteProgress = absl::FunctionRef<absl::Status()>;

// What every part of a program is given.
struct FrameContext {
  const Frame& frame;
  const FrameMemory& memory;
  const FrameEvents& events;
};

struct SlotContext : FrameContext {
  DeviceResources& device;
  SlotResources& slot;
  UsedStreams& streams;
  Clock::time_point received;
};

struct LoadContext : FrameContext {
  Stream& stream;
  SlotResources& slot;
  cpu::ThreadPool& threads;
  bool alone;          // no other frame is under way
  bool is_second_run;  // after Failure::kLoadAgain
  // Makes `memory.staging` this large. Call it at most once.
  absl::FunctionRef<absl::Status(int64_t bytes)> take_staging;
  NoteProgress note_progress;
};

struct Loaded {
  bool device_decodes = false;  // which takes far longer than an upload, and occupies the slot
};

// Checks and decodes the inputs on the host, records the start of Stage::kUpload, and enqueues
// their upload. Once it has returned OK, only the program's checks can still find fault with them.
using Loader = absl::AnyInvocable<absl::StatusOr<Loaded>(const LoadContext&) const>;

struct TurnContext : FrameContext {
  Backend& backend;
  cpu::ThreadPool& threads;
  Stream& stream;  // of the next segment
  UsedStreams& streams;
  std::byte*& kept;  // sets the start of Buffer::Space::kKept
  int64_t position;  // of the frame in its sequence
  SequenceStates& states;
  // A state charges this for all that it needs as its sequence begins, so that only a newcomer is
  // refused.
  Budget& budget;
  const Sender& sender;
  ByType<StepData>& of_model;  // shared by the turns of all the model's sequences on this device
};

struct StepContext : FrameContext {
  Stream& stream;
  NoteProgress note_progress;
};

template <typename Context>
using Action = absl::AnyInvocable<absl::Status(const Context&) const>;

// Something that must pass before a frame's results or state are kept. With Failure::kLoadAgain, it
// asks for the frame to run once more from the start.
using FrameCheck = Action<FrameContext>;
using Report = std::function<absl::Status(const FrameContext&, FrameResult&)>;
using Commit = std::function<void(const FrameContext&, FrameResult&)>;

// Some kernels or copies. Enqueuing them neither allocates nor waits.
struct Step {
  Stage stage;
  Action<StepContext> enqueue_async;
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

// All that one frame does on one device, and the memory that this takes. It runs once.
struct Program {
  // On the slot's thread.
  Loader load;
  // Work for the slot's other streams. It starts first if `host_works_first`, since the device
  // would be idle meanwhile, and otherwise just after the loader.
  std::vector<Action<SlotContext>> beside_loading;
  bool host_works_first = false;

  std::vector<Segment> segments;
  // Once the first segment is enqueued, before the slot takes another frame.
  std::vector<Action<SlotContext>> leaving_slot;
  // When the frame's turn is due, before the segment that follows. The frame holds one turn for all
  // of its sequence's states until it ends, so turns cannot wait for each other.
  std::vector<Action<TurnContext>> at_turn;

  // These wait for work of the host's. The reply is enqueued only once they have passed.
  std::vector<FrameCheck> host_checks;
  // The only steps that write where a client can see.
  std::vector<Step> reply;
  // These read flags, once the device has finished. The first to fail is the earliest cause, since
  // a bad value spreads to every later step.
  std::vector<FrameCheck> device_checks;
  // These add to the result.
  std::vector<Report> reports;
  // Once nothing can fail, these store what later frames will use.
  std::vector<Commit> commits;

  ByType<StepData> data;  // that the parts above refer to

  size_t step_events = 0;
  int64_t flag_bytes = 0;
  int64_t block_bytes = 0;   // of Space::kDevice
  int64_t device_bytes = 0;  // that, and what steps allocate on the device for themselves
  int64_t host_bytes = 0;    // the most that loading can take
};

}  // namespace bevserve

#pragma once

#include <grpcpp/resource_quota.h>

#include <cstdint>
#include <functional>
#include <list>
#include <memory>
#include <string_view>
#include <thread>

#include "server/admission/fair_queue.h"
#include "server/admission/memory_budget.h"
#include "server/core/budget.h"
#include "server/core/mutex.h"

namespace bevserve {

struct ReceiveEntry;

// Keeps the requests in memory well under gRPC's quota, at which gRPC would cancel calls at random.
// A call reads a message only once it has room, and until then HTTP/2's flow control holds its
// client back. Calls that wait take turns by host and connection. Thread-safe.
//
// gRPC tells a message's size only once it has all of it. So a call reserves the size of its last
// frame, or else a guess, and the charge is corrected when the message is there.
class ReceiveBudget {
 public:
  struct Stats {
    int64_t bytes = 0;
    int64_t limit_bytes = 0;
    int64_t waiting_calls = 0;
  };

  struct Request {
    Sender sender;
    bool is_unary = false;
    int64_t expected_bytes = 0;  // 0 if unknown
    // Called at most once, on the budget's thread, unless there was room at once.
    std::function<void()> on_room;
  };

  // The room for one message, or a place in the line for it. Destroying it gives either up.
  class Reservation {
   public:
    Reservation(ReceiveBudget& budget, Request request);
    Reservation(const Reservation&) = delete;
    Reservation& operator=(const Reservation&) = delete;
    ~Reservation();

    // If false, wait for `on_room` before reading.
    bool had_room() const { return had_room_; }
    // Turns the reservation into a charge for the message that has arrived.
    MemoryBudget::Charge Settle(int64_t bytes);

   private:
    ReceiveBudget& budget_;
    std::shared_ptr<ReceiveEntry> entry_;
    bool had_room_ = false;
  };

  // It must outlive its reservations.
  explicit ReceiveBudget(int64_t quota_bytes);
  ~ReceiveBudget();

  // For the server's builder. It has `quota_bytes`, or more while many streams are open: gRPC
  // buffers ahead for each, and cannot be told not to.
  const grpc::ResourceQuota& quota() const { return quota_; }
  void SetOpenStreams(int64_t streams);

  // A reply holds its frame's id twice until it is sent: in its message, and serialised.
  MemoryBudget::Charge ChargeForId(std::string_view id) {
    return shared_.Record(2 * std::ssize(id));
  }

  Stats stats() const;

 private:
  using Entry = std::shared_ptr<ReceiveEntry>;

  bool TryGrant(const Entry& entry, bool has_turn) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  MemoryBudget::Charge Remove(const Entry& entry);
  void LapseSilentReservations() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void GrantInTurn();

  const int64_t quota_bytes_;
  grpc::ResourceQuota quota_;
  MemoryBudget shared_;
  MemoryBudget unary_only_;  // so that streams cannot keep every unary call waiting

  mutable Mutex mutex_;  // also guards every entry
  CondVar changed_;
  FairQueue<Entry> line_ ABSL_GUARDED_BY(mutex_);
  std::list<Entry> reading_ ABSL_GUARDED_BY(mutex_);
  bool stopping_ ABSL_GUARDED_BY(mutex_) = false;
  std::thread granter_;
};

}  // namespace bevserve

#include "server/core/budget.h"

#include <unordered_map>
#include <utility>

#include "server/core/mutex.h"

namespace bevserve {
namespace {

// The most that each may hold, as a multiple of what stays free.
constexpr int64_t kConnectionShare = 3;
constexpr int64_t kHostShare = 7;

using Holdings = std::unordered_map<std::string, int64_t>;

void Adjust(Holdings& holdings, const std::string& name, int64_t amount) {
  if (name.empty()) return;
  const int64_t held = holdings[name] += amount;
  if (held == 0) holdings.erase(name);
}

}  // namespace

struct Budget::Accounts {
  int64_t capacity = 0;
  Mutex mutex;
  int64_t used ABSL_GUARDED_BY(mutex) = 0;
  Holdings hosts ABSL_GUARDED_BY(mutex);
  Holdings connections ABSL_GUARDED_BY(mutex);

  void Add(const Sender& sender, int64_t amount) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex) {
    used += amount;
    Adjust(hosts, sender.host, amount);
    Adjust(connections, sender.connection, amount);
  }
};

Budget::Charge& Budget::Charge::operator=(Charge&& other) noexcept {
  Release();
  accounts_ = std::move(other.accounts_);
  sender_ = std::move(other.sender_);
  amount_ = other.amount_;
  return *this;
}

Budget::Charge Budget::Charge::Split(int64_t amount) {
  Charge part;
  part.accounts_ = accounts_;
  part.sender_ = sender_;
  part.amount_ = amount;
  amount_ -= amount;
  return part;
}

void Budget::Charge::Merge(Charge other) {
  other.amount_ += amount();
  amount_ = 0;
  *this = std::move(other);
}

void Budget::Charge::Release() {
  const std::shared_ptr<Accounts> accounts = std::exchange(accounts_, nullptr);
  if (!accounts) return;
  const MutexLock lock(accounts->mutex);
  accounts->Add(sender_, -amount_);
}

Budget::Budget(int64_t capacity) : accounts_(std::make_shared<Accounts>()) {
  accounts_->capacity = capacity;
}

std::optional<Budget::Charge> Budget::TryCharge(const Sender& sender, int64_t amount) {
  const MutexLock lock(accounts_->mutex);
  const int64_t left = accounts_->capacity - accounts_->used - amount;
  const auto fair = [&](const Holdings& holdings, const std::string& name, int64_t share) {
    const auto held = holdings.find(name);
    return held == holdings.end() || held->second + amount <= share * left;
  };
  if (left < 0 || !fair(accounts_->hosts, sender.host, kHostShare) ||
      !fair(accounts_->connections, sender.connection, kConnectionShare)) {
    return std::nullopt;
  }
  accounts_->Add(sender, amount);
  Charge charge;
  charge.accounts_ = accounts_;
  charge.sender_ = sender;
  charge.amount_ = amount;
  return charge;
}

int64_t Budget::used() const {
  const MutexLock lock(accounts_->mutex);
  return accounts_->used;
}

}  // namespace bevserve

#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>

namespace bevserve {

// Who asks. Work from inside the process has neither name, and no share to keep to.
struct Sender {
  std::string host;
  std::string connection;  // unique among all hosts'

  // A sender has a share for each model, so that its backlog for one does not shut it out of
  // another.
  Sender ForModel(const std::string& model) const {
    return {host + " " + model, connection + " " + model};
  }
};

// An amount of something that senders share. A connection or host that holds some already gets more
// only while that leaves a part free for others: a third of what the connection holds, and a
// seventh of what its host does. Thread-safe.
class Budget {
  struct Accounts;

 public:
  // Gives its amount back when destroyed. It may outlive the budget.
  class Charge {
   public:
    Charge() = default;
    Charge(Charge&&) noexcept = default;
    Charge& operator=(Charge&& other) noexcept;
    ~Charge() { Release(); }

    // Moves `amount` of this charge into a new one.
    Charge Split(int64_t amount);
    // Takes over another charge of the same budget and sender.
    void Merge(Charge other);
    void Release();
    int64_t amount() const { return accounts_ ? amount_ : 0; }

   private:
    friend class Budget;
    std::shared_ptr<Accounts> accounts_;
    Sender sender_;
    int64_t amount_ = 0;
  };

  explicit Budget(int64_t capacity);

  std::optional<Charge> TryCharge(const Sender& sender, int64_t amount);
  int64_t used() const;

 private:
  std::shared_ptr<Accounts> accounts_;
};

}  // namespace bevserve

#pragma once

#include <google/protobuf/message.h>

#include <random>
#include <string>

namespace bevserve {

// Seeded damage, with a liking for the values at which checks go wrong.
class Mutator {
 public:
  explicit Mutator(uint64_t seed) : random_(seed) {}

  // Flips, cuts, repeats and inserts.
  std::string Bytes(std::string bytes);

  // Changes one field, at any depth.
  void Field(google::protobuf::Message& message);

  size_t Below(size_t end) { return random_() % end; }

 private:
  int64_t Integer();
  double Number();
  std::string Text();
  void SetScalar(google::protobuf::Message& message,
                 const google::protobuf::FieldDescriptor* field);

  std::mt19937_64 random_;
};

}  // namespace bevserve

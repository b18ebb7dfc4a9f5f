#pragma once

#include <cstdint>
#include <string>
#include <utility>

#include "ir/support/error.h"

namespace detfuse::ir {

/// While one exists, its thread may only spend so much on building a program. A unit is about the
/// cost of making one node, so it bounds time and memory alike, and the same on every machine.
class WorkLimit {
 public:
  WorkLimit(int64_t units, std::string refusal)
      : left_(units), refusal_(std::move(refusal)), outer_(std::exchange(current, this)) {}
  ~WorkLimit() { current = outer_; }
  WorkLimit(const WorkLimit&) = delete;
  WorkLimit& operator=(const WorkLimit&) = delete;

  /// Throws ArgumentError once this thread's limit is passed, if it has one.
  static void spend(int64_t units = 1) {
    WorkLimit* const limit = current;
    if (limit != nullptr && (limit->left_ -= units) < 0) throw ArgumentError(limit->refusal_);
  }
  /// The same for a search through that many items.
  static void spend_on_search(size_t items) { spend(static_cast<int64_t>(items / 32)); }

 private:
  static inline thread_local WorkLimit* current = nullptr;
  int64_t left_;
  std::string refusal_;
  WorkLimit* outer_;
};

}  // namespace detfuse::ir

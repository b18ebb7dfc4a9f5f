#include "tests/fuzz/shrink.h"

#include <set>

namespace detfuse::fuzz {
namespace {

class Shrinker {
 public:
  Shrinker(Recipe recipe, const std::function<bool(const Recipe&)>& fails, uint64_t attempts)
      : best_(std::move(recipe)), fails_(fails), attempts_(attempts) {}

  Recipe run() {
    for (Recipe before; before != best_;) {
      before = best_;
      drop_steps();
      for (size_t row = 0; row < best_.size(); ++row) cut(row);
      for (size_t row = 0; row < best_.size(); ++row) {
        for (size_t at = 0; at < best_[row].size(); ++at) lower(row, at);
      }
    }
    return best_;
  }

 private:
  bool adopt(Recipe candidate) {
    if (tried_.size() >= attempts_ || !tried_.insert(candidate).second || !fails_(candidate))
      return false;
    best_ = std::move(candidate);
    return true;
  }

  void drop_steps() {
    for (auto row = std::ssize(best_) - 1; row > 0; --row) {
      Recipe candidate = best_;
      candidate.erase(candidate.begin() + row);
      adopt(candidate);
    }
  }

  /// Zeroes the row's end: all of it, then half, and so on.
  void cut(size_t row) {
    for (size_t length = best_[row].size(); length > 0;) {
      Recipe candidate = best_;
      candidate[row].resize(best_[row].size() - length);
      length = adopt(candidate) ? std::min(length, best_[row].size()) : length / 2;
    }
  }

  void lower(size_t row, size_t at) {
    for (uint32_t step = best_[row][at]; step > 0;) {
      Recipe candidate = best_;
      candidate[row][at] -= step;
      step = adopt(candidate) ? std::min(step, best_[row][at]) : step / 2;
    }
  }

  Recipe best_;
  const std::function<bool(const Recipe&)>& fails_;
  uint64_t attempts_;
  std::set<Recipe> tried_;
};

}  // namespace

Recipe shrink(Recipe recipe, const std::function<bool(const Recipe&)>& fails, uint64_t attempts) {
  return Shrinker(std::move(recipe), fails, attempts).run();
}

}  // namespace detfuse::fuzz

#include "hosts/libtorch/functions.h"

#include <list>
#include <mutex>
#include <string>
#include <unordered_map>

#include "hosts/libtorch/tensors.h"

namespace detfuse::libtorch {
namespace {

/// The functions that were used last.
class Functions {
 public:
  Function find(std::string_view key) {
    const std::lock_guard lock(mutex_);
    const auto found = by_key_.find(key);
    if (found == by_key_.end()) return nullptr;
    by_use_.splice(by_use_.begin(), by_use_, found->second);
    return found->second->function;
  }

  /// Gives what is kept, which is another thread's function if that came first.
  Function add(std::string_view key, Function function) {
    Entries dropped;  // Unloading kernels may wait for a GPU, so it comes after the lock.
    const std::lock_guard lock(mutex_);
    if (const auto found = by_key_.find(key); found != by_key_.end())
      return found->second->function;
    by_use_.push_front({std::string(key), std::move(function)});
    by_key_.emplace(by_use_.front().key, by_use_.begin());
    if (by_use_.size() > kMostKept) {
      by_key_.erase(by_use_.back().key);
      dropped.splice(dropped.end(), by_use_, std::prev(by_use_.end()));
    }
    return by_use_.front().function;
  }

 private:
  static constexpr size_t kMostKept = 1024;

  struct Entry {
    std::string key;
    Function function;
  };
  using Entries = std::list<Entry>;

  std::mutex mutex_;
  Entries by_use_;
  std::unordered_map<std::string_view, Entries::iterator> by_key_;
};

}  // namespace

Function kept_function(std::string_view key,
                       const std::function<DetfuseStatus(DetfuseFunction**)>& load) {
  // It is never destroyed, since other threads may still be calling ops when the process exits.
  static Functions& functions = *new Functions;
  if (Function known = functions.find(key)) return known;
  DetfuseFunction* loaded = nullptr;
  require_ok(load(&loaded));
  return functions.add(key, std::shared_ptr<DetfuseFunction>(loaded, detfuse_free_function));
}

}  // namespace detfuse::libtorch

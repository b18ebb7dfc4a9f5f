#pragma once

#include <list>
#include <mutex>
#include <utility>

#include "runtime/support/threads.h"

namespace detfuse::runtime {

/// All Memos share it.
ForkSafeMutex& memo_mutex();

/// Values by key, made on first use. The lock is not held while one is made, so threads may make
/// the same one at once, and then share the first.
template <class Key, class Value>
class Memo {
 public:
  template <class Make>
  const Value& get(const Key& key, Make make) {
    if (const Value* known = find(key, nullptr)) return *known;
    Value made = make();
    return *find(key, &made);
  }

 private:
  const Value* find(const Key& key, Value* to_add) {
    const std::lock_guard lock(memo_mutex());
    for (const auto& entry : entries_) {
      if (entry.first == key) return &entry.second;
    }
    return to_add ? &entries_.emplace_back(key, std::move(*to_add)).second : nullptr;
  }

  std::list<std::pair<Key, Value>> entries_;
};

}  // namespace detfuse::runtime

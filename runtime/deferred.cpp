#include "runtime/deferred.h"

#include <llvm/ADT/ScopeExit.h>
#include <pthread.h>

#include <atomic>
#include <cstdio>
#include <cstdlib>
#include <list>
#include <utility>

#include "ir/support/error.h"
#include "runtime/backends.h"
#include "runtime/posted_checks.h"
#include "runtime/support/threads.h"

namespace detfuse {
namespace {

using runtime::PostedChecks;

constexpr size_t kMaxUnfinished = 1024;

/// Who raises a failure: a thread, by its number, or one of these.
using Raiser = uint64_t;
constexpr Raiser kNobody = 0;
constexpr Raiser kAnyThread = 1;

struct Entry {
  std::shared_ptr<const PostedChecks> checks;
  Raiser raiser = kNobody;
  /// Whether a ScopeGuest deferred it, so that other threads' scopes answer for it too.
  bool is_guest = false;
  /// How many checks were deferred before it.
  uint64_t number = 0;
  PostedChecks::News news = {};
};
using Entries = std::list<Entry>;
using Selection = llvm::function_ref<bool(const Entry&)>;

void print(const std::exception_ptr& failure) {
  try {
    std::rethrow_exception(failure);
  } catch (const Error& error) {
    std::string place;
    if (error.origin && !error.origin->empty()) {
      const SourceLine& line = error.origin->back();
      place = " at " + line.file + ":" + std::to_string(line.line);
    }
    std::fprintf(stderr, "detfuse: a deferred check failed%s, and no call can raise it: %s\n",
                 place.c_str(), error.what());
  }
}

/// All threads' deferred checks, oldest first, and their open scopes.
class Ledger {
 public:
  bool empty() const { return size_.load(std::memory_order_relaxed) == 0; }
  size_t size() const { return size_; }

  void add(Entry entry) {
    const std::lock_guard lock(mutex_);
    entry.is_guest &= !entry.checks->graph && !scopes_.empty() && !has_scope(entry.raiser);
    entry.number = added_++;
    entries_.push_back(std::move(entry));
    size_ = entries_.size();
  }

  /// Gives the number of the next entry.
  uint64_t open_scope(Raiser thread) {
    const std::lock_guard lock(mutex_);
    scopes_.push_back(thread);
    return added_;
  }

  /// Gives up the thread's checks from the number `first`, unless another scope answers for them.
  void close_scope(Raiser thread, uint64_t first) {
    const std::lock_guard lock(mutex_);
    scopes_.erase(llvm::find(scopes_, thread));
    for (Entry& entry : entries_) {
      if (entry.is_guest) {
        entry.is_guest = !scopes_.empty();
        if (!entry.is_guest && entry.raiser == kAnyThread) entry.raiser = kNobody;
      } else if (entry.raiser == thread && entry.number >= first && !has_scope(thread)) {
        entry.raiser = kNobody;
      }
    }
  }

  void end_thread(Raiser thread) {
    const std::lock_guard lock(mutex_);
    for (Entry& entry : entries_) {
      if (entry.raiser == thread) entry.raiser = entry.is_guest ? kAnyThread : kNobody;
    }
  }

  /// Takes in what has been posted, and gives the first failure among the `wanted`. It prints the
  /// failures that nobody will raise, and drops what is settled.
  std::exception_ptr settle(Selection wanted) {
    Entries settled;  // Dropping one takes other locks.
    std::vector<std::exception_ptr> to_print;
    std::exception_ptr first;
    {
      const std::lock_guard lock(mutex_);
      // The newest first, so that one is never seen before an older one of its stream.
      for (Entry& entry : llvm::reverse(entries_)) {
        if (!entry.news.failure) entry.news = entry.checks->look();
      }
      for (auto next = entries_.begin(); next != entries_.end();) {
        const auto entry = next++;
        std::exception_ptr& failure = entry->news.failure;
        const bool is_wanted = wanted(*entry);
        if (is_wanted && !first) {
          first = std::exchange(failure, nullptr);
        } else if (is_wanted || entry->raiser == kNobody) {
          if (!entry->checks->graph) entry->raiser = kNobody, entry->is_guest = false;
          if (failure) to_print.push_back(std::exchange(failure, nullptr));
        }
        if (entry->news.is_final && !failure) settled.splice(settled.end(), entries_, entry);
      }
      size_ = entries_.size();
    }
    llvm::for_each(to_print, print);
    return first;
  }

  /// Those of the `wanted` that a wait can finish.
  std::vector<std::shared_ptr<const PostedChecks>> unfinished(Selection wanted) {
    std::vector<std::shared_ptr<const PostedChecks>> found;
    const std::lock_guard lock(mutex_);
    for (const Entry& entry : entries_) {
      if (!entry.checks->graph && !entry.news.is_final && wanted(entry))
        found.push_back(entry.checks);
    }
    return found;
  }

  void await(const PostedChecks& checks) {
    if (checks.mailbox->has(checks.parts)) return;
    try {
      checks.mailbox->await_end();
    } catch (const DeviceError&) {
      // The device is lost, and will post nothing more.
      Entries lost;
      const std::lock_guard lock(mutex_);
      for (auto next = entries_.begin(); next != entries_.end();) {
        const auto entry = next++;
        const PostedChecks& other = *entry->checks;
        if (other.loaded.device == checks.loaded.device && !other.graph &&
            !other.mailbox->has(other.parts))
          lost.splice(lost.end(), entries_, entry);
      }
      size_ = entries_.size();
      throw;
    }
  }

  /// The process is exiting. Only a wait for the device covers the replays of graphs.
  void print_all() {
    std::vector<runtime::Backend*> backends;
    {
      const std::lock_guard lock(mutex_);
      for (const Entry& entry : entries_) {
        if (!llvm::is_contained(backends, entry.checks->loaded.backend))
          backends.push_back(entry.checks->loaded.backend);
      }
    }
    for (runtime::Backend* backend : backends) {
      try {
        backend->synchronize_device();
      } catch (const Error& error) {
        std::fprintf(stderr, "detfuse: deferred checks were left unfinished: %s\n", error.what());
      }
    }
    if (const std::exception_ptr first = settle([](const Entry&) { return true; })) print(first);
    const std::lock_guard lock(mutex_);
    forget_all();
  }

  /// For when pinned memory and the driver may be gone: in a forked child, and after `print_all`.
  void forget_all() {
    forgotten_.splice(forgotten_.end(), entries_);
    size_ = 0;
  }

 private:
  bool has_scope(Raiser thread) const { return llvm::is_contained(scopes_, thread); }

  runtime::ForkSafeMutex mutex_;
  Entries entries_;
  Entries forgotten_;
  std::vector<Raiser> scopes_;
  uint64_t added_ = 0;
  /// Spares the usual call the lock.
  std::atomic<size_t> size_ = 0;
};

/// Never destroyed, since threads may outlive static objects.
Ledger& ledger() {
  static auto* const instance = new Ledger;
  return *instance;
}
// Made at load, so that no thread is making it when another forks.
[[maybe_unused]] const int kLedgerForkHandler =
    (ledger(), pthread_atfork(nullptr, nullptr, [] { ledger().forget_all(); }));

/// How many of `ScopeGuest` live on this thread.
thread_local int guests = 0;

bool wants_none(const Entry& /*entry*/) { return false; }

/// It is nobody once the thread is ending, when other objects' destructors may still make calls.
Raiser this_raiser() {
  static std::atomic<Raiser> latest = kAnyThread;
  thread_local Raiser number = ++latest;
  struct End {
    ~End() {
      ledger().end_thread(std::exchange(number, kNobody));
      ledger().settle(wants_none);
    }
  };
  if (number != kNobody) thread_local const End end;
  return number;
}

auto raised_by(Raiser thread) {
  return [thread](const Entry& entry) {
    return thread != kNobody && (entry.raiser == thread || entry.raiser == kAnyThread);
  };
}

void raise_first(Selection wanted) {
  if (const std::exception_ptr failure = ledger().settle(wanted)) std::rethrow_exception(failure);
}

void await_and_raise(Selection wanted) {
  // The newest first: as a rule its end is that of all.
  const auto unfinished = ledger().unfinished(wanted);
  for (const auto& checks : llvm::reverse(unfinished)) ledger().await(*checks);
  raise_first(wanted);
}

}  // namespace

void runtime::defer(PostedChecks checks) {
  // This comes after the driver's own handler was registered, and so runs before it.
  [[maybe_unused]] static const int exit_handler = std::atexit(print_deferred);
  const Raiser raiser = checks.graph ? kAnyThread : this_raiser();
  ledger().add({std::make_shared<const PostedChecks>(std::move(checks)), raiser, guests > 0});
  if (raiser == kAnyThread || ledger().size() <= kMaxUnfinished) return;
  const auto own = ledger().unfinished([&](const Entry& entry) { return entry.raiser == raiser; });
  if (own.size() > kMaxUnfinished) ledger().await(*own.front());
}

void runtime::raise_known_failure() {
  if (!ledger().empty()) raise_first(raised_by(this_raiser()));
}

void raise_deferred() {
  if (!ledger().empty()) await_and_raise(raised_by(this_raiser()));
}

void print_deferred() { ledger().print_all(); }

void synchronize(Device device, Stream stream) {
  runtime::backend_for(device).synchronize(stream);
  raise_deferred();
}

CheckScope::CheckScope() : thread_(this_raiser()) {
  if (thread_ != kNobody) earlier_ = ledger().open_scope(thread_);
}

void CheckScope::finish() {
  const auto end = llvm::make_scope_exit([&] { abandon(); });
  await_and_raise([&](const Entry& entry) { return entry.is_guest || raised_by(thread_)(entry); });
}

void CheckScope::abandon() {
  if (thread_ == kNobody) return;
  ledger().close_scope(std::exchange(thread_, kNobody), earlier_);
  ledger().settle(wants_none);
}

ScopeGuest::ScopeGuest() { ++guests; }

ScopeGuest::~ScopeGuest() { --guests; }

}  // namespace detfuse

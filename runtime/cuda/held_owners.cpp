#include "runtime/cuda/held_owners.h"

#include <llvm/ADT/STLExtras.h>
#include <llvm/ADT/ScopeExit.h>
#include <llvm/ADT/SmallVector.h>

#include <utility>

#include "runtime/cuda/capture.h"

namespace detfuse::runtime::cuda {

void HeldOwners::hold(Backend::Owners owners, Stream stream) {
  List one;
  Hold& hold = one.emplace_back(Hold{std::move(owners)});
  try {
    const ContextScope scope = context_.enter();
    if (const std::optional<Capture> capture = Capture::of(context_, stream)) {
      auto give_back = [this, kept = hold.owners](void*) mutable {
        List done;
        done.push_back({.owners = std::move(kept), .finished = true});
        put(std::move(done), /*first=*/false);
      };
      return capture->keep({this, std::move(give_back)});
    }
    hold.queue = context_.queue_of(stream).id;
    auto end = std::make_unique<Event>(context_, stream);
    end->record(stream);
    hold.end = std::move(end);
  } catch (const Error&) {
    // Holding is safe without the driver, and a lost device fails the next call too.
  }
  put(std::move(one), /*first=*/false);
}

void HeldOwners::release_finished(Stream stream) {
  if (!any_.load(std::memory_order_relaxed)) return;
  const ContextScope scope = context_.enter();
  if (context_.is_capturing(stream)) return;
  List finished;
  List holds = take();
  const auto put_back = llvm::make_scope_exit([&] { put(std::move(holds), /*first=*/true); });
  llvm::SmallVector<uint64_t, 4> busy;
  for (auto next = holds.begin(); next != holds.end();) {
    const auto hold = next++;
    if (hold->end && !llvm::is_contained(busy, hold->queue)) {
      hold->finished = hold->end->passed();
      if (!hold->finished) busy.push_back(hold->queue);
    }
    if (hold->finished) finished.splice(finished.end(), holds, hold);
  }
}

void HeldOwners::release_all() {
  const ContextScope scope = context_.enter();
  List holds = take();
  if (holds.empty()) return;
  const CUresult status = context_.api().context_synchronize();
  if (status == CUDA_SUCCESS) return;
  put(std::move(holds), /*first=*/true);
  context_.check(status, "waiting for queued work");
}

HeldOwners::List HeldOwners::take() {
  const std::lock_guard lock(mutex_);
  any_ = false;
  return std::exchange(holds_, {});
}

void HeldOwners::put(List holds, bool first) {
  const std::lock_guard lock(mutex_);
  holds_.splice(first ? holds_.begin() : holds_.end(), holds);
  any_ = !holds_.empty();
}

}  // namespace detfuse::runtime::cuda

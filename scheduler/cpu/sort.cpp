#include "scheduler/common/sort.h"
#include "ir/core/rewrite.h"
#include "scheduler/analysis/cost.h"
#include "scheduler/cpu/schedules.h"

namespace detfuse::scheduler::cpu {

using namespace ir;

namespace {

constexpr int64_t kElementBytes = 32;
/// There is scratch memory for at most this many threads, and for one to each so many elements of a
/// long segment.
constexpr int64_t kMaxWorkers = 128;
constexpr int64_t kWorkerElements = 65'536;
/// Costlier keys are worth a kernel that all threads share, however few and short the segments are.
constexpr double kMaxStreamedCost = 64;

/// Whether the sort had best compute the keys as it goes. That spares the memory and the traffic of
/// those that a limit drops, but suits only keys which need no better schedule than a plain loop.
bool streams_keys(const Group& group, const StoredKeys& keys, const Setting& setting) {
  const Expr along = group.axes.back();
  if (keys.words.size() > 1 || keys.kernels.empty() || group.stage->shape.back() == along[1])
    return false;
  const Expr word = keys.words[0].value;
  const auto jumps = [&](Expr e) {
    return e.is(Op::Load) && e.uses(along) && setting.layouts.step(e, along) != 1;
  };
  return !word->has_loop && llvm::none_of(nodes_of(word), jumps) &&
         nominal_cost(word, group.axes) <= kMaxStreamedCost;
}

/// It rises with every size, so that a workspace for one call serves all smaller ones.
Expr room_for(const Group& group, size_t words, Expr segments, Expr count) {
  const Expr limit = max(group.stage->shape.back(), 0);
  const Expr each = words > 1 ? count : min(count, RadixSort::selection_room(limit));
  const Expr workers = min(kMaxWorkers, max(segments, ceil_div(count, kWorkerElements)));
  return min(segments * count, each * workers);
}

RadixSort radix_sort_for(const Group& group, llvm::ArrayRef<KeyWord> words) {
  Context& context = group.context();
  RadixSort sort{.order = group.stage,
                 .segments = count_of(context, llvm::ArrayRef<Expr>(group.axes).drop_back()),
                 .count = max(group.axes.back()[1], 0)};
  sort.room = room_for(group, words.size(), sort.segments, sort.count);
  const DType type = words[0].value->type;
  sort.scratch = context.buffer("scratch", type, sort.room * (kElementBytes / size_of(type)));
  return sort;
}

Kernel streaming_kernel(const Group& group, const KeyWord& word, Setting& setting) {
  const Expr x = group.axes.back();
  const Pieces pieces(x, setting.context.integer(RadixSort::kPieceKeys));
  Exprs grid = group.axes;
  grid.back() = pieces.piece;
  Kernel kernel = new_kernel(group, grid, 1);
  kernel.radix_sort = radix_sort_for(group, word);
  const Store store{kernel.radix_sort->scratch, x - pieces.begin, setting.flatten(word.value), {}};
  kernel.body.emplace_back(serial_loop(x, pieces.begin, pieces.end, setting.cpu_lanes(), {store}));
  kernel.description = "sort: the runtime's radix sort, which computes keys as it needs them";
  return kernel;
}

Kernel stored_kernel(const Group& group, llvm::ArrayRef<KeyWord> words) {
  Kernel kernel = new_kernel(group, min(1, count_of(group.context(), group.axes)), 1);
  kernel.radix_sort = radix_sort_for(group, words);
  for (const KeyWord& word : words) kernel.radix_sort->words.push_back(word.stored);
  kernel.description = "sort: the runtime's radix sort";
  return kernel;
}

}  // namespace

Outcome sort(const Request& request) {
  StoredKeys keys = store_keys(request.group, request.setting);
  if (streams_keys(request.group, keys, request.setting))
    return request.accept(streaming_kernel(request.group, keys.words[0], request.setting));
  keys.kernels.push_back(stored_kernel(keys.sorting, keys.words));
  return request.accept(std::move(keys.kernels));
}

}  // namespace detfuse::scheduler::cpu

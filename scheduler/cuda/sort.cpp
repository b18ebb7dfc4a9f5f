#include "scheduler/common/sort.h"
#include "scheduler/common/scatter.h"
#include "scheduler/cuda/radix.h"
#include "scheduler/cuda/schedules.h"

namespace detfuse::scheduler::cuda {

using namespace ir;

namespace {

/// Up to this many elements are ranked by comparing all pairs.
constexpr int64_t kMaxCompared = 512;
/// A limit of at most one element in so many is selected first.
constexpr int64_t kSelectivity = 4;

/// Selects the elements within the limit if they are few, and then sorts those. Few are compared
/// pair by pair, and more are sorted by radix, a word at a time from the last.
class Sorter {
 public:
  Sorter(const Group& group, llvm::ArrayRef<KeyWord> words, Setting& setting)
      : group_(group),
        words_(words),
        setting_(setting),
        context_(setting.context),
        segments_(group.axes.begin(), group.axes.end() - 1),
        count_(max(group.axes.back()[1], 0)),
        capacity_(select(gt(count_, kMaxCompared), count_, context_.integer(0))) {}

  std::vector<Kernel> run() {
    select_first();
    add(le(count_, kMaxCompared), [&] { return std::vector{compare_pairs()}; });
    for (const KeyWord& word : llvm::reverse(words_)) {
      const Tensor* order = &word == words_.begin() ? group_.stage : order_buffer(capacity_);
      add(gt(count_, kMaxCompared),
          [&] { return radix_sort_kernels(group_, input_for(word), order, setting_); });
      order_ = order;
      has_order_ = context_.boolean(true);
    }
    return std::move(kernels_);
  }

 private:
  void add(Expr when, llvm::function_ref<std::vector<Kernel>()> make) {
    if (when.equals(0)) return;
    for (Kernel& kernel : make()) kernels_.emplace_back(std::move(kernel)).when = when;
  }

  Exprs at(Expr position) const {
    Exprs indices = segments_;
    indices.push_back(position);
    return indices;
  }

  const Tensor* order_buffer(Expr size) const {
    Exprs shape = shape_of(segments_);
    shape.push_back(size);
    return context_.buffer("order", DType::Int64, shape);
  }

  /// Where an element was at the start.
  Expr position_of(Expr element) const {
    if (order_ == nullptr) return element;
    const Expr position = load(context_, order_, at(element), has_order_, element);
    return clamp(position, context_.integer(0), group_.axes.back()[1] - 1);
  }

  Expr value_of(const KeyWord& word, Expr element) const {
    return load(context_, word.stored, at(position_of(element)));
  }

  RadixInput input_for(const KeyWord& word) const {
    const auto key = [this, &word](Expr element) {
      const Expr value = value_of(word, element) - word.least;
      return word.bits <= 32 ? cast(value, DType::Int32) : value;
    };
    return {segments_, count_,    capacity_,
            key,       word.bits, [this](Expr i) { return position_of(i); }};
  }

  void select_first() {
    const Expr limit = group_.stage->shape.back();
    if (words_.size() > 1 || setting_.facts.proves(ge(limit, group_.axes.back()[1]))) return;
    const Expr most = capacity_ / kSelectivity;
    const Expr selects = gt(count_, kMaxCompared) & le(limit, most);
    if (selects.equals(0)) return;
    const Tensor* order = order_buffer(max(0, min(limit, most)));
    add(selects,
        [&] { return radix_select_kernels(group_, input_for(words_[0]), order, setting_); });
    order_ = order;
    has_order_ = selects;
    count_ = select(selects, order->shape.back(), count_);
  }

  Kernel compare_pairs() const {
    const Expr own = context_.axis(min(count_, kMaxCompared));
    const Expr other = context_.axis(own[1]);
    Expr precedes = lt(other, own);
    for (const KeyWord& word : llvm::reverse(words_)) {
      const Expr theirs = value_of(word, other);
      const Expr mine = value_of(word, own);
      precedes = lt(theirs, mine) | (eq(theirs, mine) & precedes);
    }
    const Expr ahead = reduce(Combiner::Sum, other, cast(precedes, DType::Int32));
    const Expr rank = min(kMaxCompared, max(0, cast(ahead, DType::Int64)));
    const Exprs shape = group_.stage->shape;
    const Exprs parts = setting_.flatten(
        {lt(rank, shape.back()), ravel(context_, at(rank), shape), position_of(own)});
    Kernel kernel = item_kernel(
        group_, at(own), {Branch{parts[0], {Store{group_.stage, parts[1], {parts[2]}, {}}}, {}}},
        kItemThreads, kItemThreads);
    kernel.description = "sort: compares all pairs";
    return kernel;
  }

  const Group& group_;
  llvm::ArrayRef<KeyWord> words_;
  Setting& setting_;
  Context& context_;
  Exprs segments_;
  /// How many elements of a segment are left to sort, and how many radix passes have room for.
  Expr count_;
  Expr capacity_;
  /// The positions of those elements, in the calls for which `has_order_` holds.
  const Tensor* order_ = nullptr;
  Expr has_order_;
  std::vector<Kernel> kernels_;
};

}  // namespace

Outcome sort(const Request& request) {
  StoredKeys keys = store_keys(request.group, request.setting);
  llvm::append_range(keys.kernels, Sorter(keys.sorting, keys.words, request.setting).run());
  return request.accept(std::move(keys.kernels));
}

}  // namespace detfuse::scheduler::cuda

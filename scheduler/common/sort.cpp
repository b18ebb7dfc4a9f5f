#include <bit>

#include "scheduler/common/backend.h"
#include "scheduler/common/stages.h"
#include "scheduler/cuda/radix.h"

namespace detfuse::scheduler {

using namespace ir;

namespace {

/// On CUDA, up to this many elements are ranked by comparing all pairs.
constexpr int64_t kMaxCompared = 512;
/// A limit of at most one element in so many is selected first.
constexpr int64_t kSelectivity = 4;

/// An integer that is ordered as Tensor::Kind::Sort orders the key.
Expr ordinal(Expr key) {
  if (!is_float(key->type)) return key;
  const DType type = key->type == DType::Float64 ? DType::Int64 : DType::Int32;
  const Expr most = key->context->constant(highest(type), type);
  const Expr bits = bitcast(key + 0.0, type);
  return select(eq(key, key), select(lt(bits, 0), bits ^ most, bits), most);
}

/// An integer in [least, least + 2^bits).
struct Word {
  Expr value;
  int64_t least = 0;
  int bits = 0;
  const Tensor* stored = nullptr;
};

/// The keys in as few words as their ranges allow, the most significant first.
std::vector<Word> pack(llvm::ArrayRef<Expr> keys) {
  std::vector<Word> words;
  for (const Expr given : keys) {
    const Expr key = cast(ordinal(given), DType::Int64);
    const int64_t least = key->range.min;
    const int bits = std::bit_width(static_cast<uint64_t>(key->range.max) - least);
    if (words.empty() || words.back().bits + bits > 63) {
      words.push_back({key, least, bits});
      continue;
    }
    Word& word = words.back();
    word = {(word.value - word.least) << bits | (key - least), 0, word.bits + bits};
  }
  for (Word& word : words) {
    if (word.value->range.within(Interval::of(DType::Int32)) || (word.least == 0 && word.bits < 32))
      word.value = cast(word.value, DType::Int32);
  }
  return words;
}

/// Selects the elements within the limit if they are few, and then sorts those. Few are compared
/// pair by pair, and more are sorted by radix, a word at a time from the last.
class CudaSort {
 public:
  CudaSort(const Group& group, llvm::ArrayRef<Word> words, Setting& setting)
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
    for (const Word& word : llvm::reverse(words_)) {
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

  Expr value_of(const Word& word, Expr element) const {
    return load(context_, word.stored, at(position_of(element)));
  }

  RadixInput input_for(const Word& word) const {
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
    for (const Word& word : llvm::reverse(words_)) {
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
        setting_.target);
    kernel.description = "sort: compares all pairs";
    return kernel;
  }

  const Group& group_;
  llvm::ArrayRef<Word> words_;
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

Kernel radix_kernel(const Group& group, llvm::ArrayRef<Word> words) {
  std::vector<const Tensor*> stored;
  for (const Word& word : words) stored.push_back(word.stored);
  Context& context = group.context();
  const Expr elements = count_of(context, group.axes);
  Kernel kernel = new_kernel(group, min(1, elements), 1);
  kernel.radix_sort = {stored, group.stage, context.buffer("scratch", DType::UInt8, elements * 32),
                       count_of(context, llvm::ArrayRef<Expr>(group.axes).drop_back())};
  kernel.description = "sort: the runtime's radix sort";
  return kernel;
}

}  // namespace

std::vector<Kernel> sort_kernels(const Group& group, Setting& setting) {
  Group keys = group;
  keys.stage = nullptr;
  keys.reason = "a sort needs all of its keys, and reads each more than once";
  keys.values.clear();
  keys.outputs.clear();
  const Exprs shape = shape_of(group.axes);
  std::vector<Word> words = pack(group.values);
  for (Word& word : words) {
    const Expr value = word.value;
    // A stage that holds a word as it is needs no copy.
    if (value.is(Op::Load) && value->tensor->is_stage() && value->tensor->shape == shape &&
        value == load(setting.context, value->tensor, group.axes)) {
      word.stored = value->tensor;
      continue;
    }
    word.stored = setting.context.buffer("keys", value->type, shape);
    keys.values.push_back(value);
    keys.outputs.push_back(word.stored);
  }
  std::vector<Kernel> kernels;
  if (!keys.values.empty()) kernels = map_group(keys, setting.context.boolean(true), setting);

  Group sorting = group;
  sorting.stages = {group.stage};
  if (setting.target.is_cuda()) {
    llvm::append_range(kernels, CudaSort(sorting, words, setting).run());
  } else {
    kernels.push_back(radix_kernel(sorting, words));
  }
  return kernels;
}

}  // namespace detfuse::scheduler

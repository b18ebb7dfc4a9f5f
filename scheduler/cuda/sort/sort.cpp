#include "scheduler/common/sort.h"
#include "ir/core/rewrite.h"
#include "scheduler/cuda/schedules.h"
#include "scheduler/cuda/sort/radix.h"
#include "scheduler/cuda/sort/ranking.h"

namespace detfuse::scheduler::cuda {

using namespace ir;

namespace {

/// Counting takes less work than radix passes do for segments up to this length. Those passes wait
/// for each other, and in that time the GPU can also count so many pairs of longer segments.
constexpr int64_t kAlwaysCounted = 1536;
constexpr int64_t kSparePairs = int64_t{1} << 30;
/// Keys of more words make the search's code too long. They are counted pair by pair, in segments
/// of up to kMaxPaired.
constexpr size_t kMaxSearchedWords = 4;
constexpr int64_t kMaxPaired = 512;
/// So many segments that are each shorter than a tree would queue for blocks, and leave most of
/// their threads idle.
constexpr int64_t kManySegments = 512;
/// Each block works out again the keys that take at most this many operations.
constexpr int64_t kMaxRepeatedOperations = 24;
/// A limit of at most one element in so many is selected first.
constexpr int64_t kSelectivity = 4;

/// Selects the elements within the limit if they are few of many, and then sorts those. Short
/// segments are ranked by counting, and long ones are sorted by radix, a word at a time from the
/// last.
class Sorter {
 public:
  explicit Sorter(const Request& request)
      : request_(request),
        setting_(request.setting),
        context_(setting_.context),
        keys_(store_keys(request.group, setting_)),
        group_(keys_.sorting),
        segments_(group_.axes.begin(), group_.axes.end() - 1),
        count_(max(group_.axes.back()[1], 0)),
        is_short_(is_counted(count_)),
        capacity_(select(is_short_, context_.integer(0), count_)),
        has_order_(context_.boolean(false)) {}

  std::vector<Kernel> run() && {
    const Expr repeats_keys = keys_are_cheap() ? is_short_ & ~is_paired() : literal(is_short_, 0);
    add(~repeats_keys, [&] { return keys_.kernels; });
    select_first();
    const Expr counted = is_counted(count_);
    add(~counted, [&] { return radix_kernels(); });
    add(counted & is_paired(), [&] {
      return std::vector{rank_by_pairs(group_, ranked(literal(counted, 0), nullptr), setting_)};
    });
    // A search that always repeats the keys must not read the stored ones, which its calls lack.
    const Expr searched = counted & ~is_paired();
    const Expr repeats = searched == repeats_keys ? context_.boolean(true) : repeats_keys;
    add(searched, [&] { return std::vector{search_kernel(repeats)}; });
    return std::move(kernels_);
  }

 private:
  /// Elements that are left to sort: their positions at the start and, if it is set, their word.
  struct Order {
    const Tensor* positions = nullptr;
    const Tensor* word = nullptr;
  };

  void add(Expr when, llvm::function_ref<std::vector<Kernel>()> make) {
    if (when.equals(0)) return;
    for (Kernel& kernel : make()) {
      kernel.when = kernel.when ? kernel.when & when : when;
      kernels_.push_back(std::move(kernel));
    }
  }

  Expr is_counted(Expr count) const {
    if (keys_.words.size() > kMaxSearchedWords) return le(count, kMaxPaired);
    const Expr elements = max(1, count_of(context_, segments_) * count);
    return le(count, kAlwaysCounted) | le(count - kAlwaysCounted, kSparePairs / elements);
  }

  Expr is_paired() const {
    if (keys_.words.size() > kMaxSearchedWords) return context_.boolean(true);
    return le(count_, kTreeKeys) & ge(count_of(context_, segments_), kManySegments);
  }

  /// Neighbouring keys must also lie near each other, unless there is only one segment to read.
  bool keys_are_cheap() const {
    Exprs values;
    for (const KeyWord& word : keys_.words) values.push_back(word.value);
    const Expr along = group_.axes.back();
    int64_t operations = 0;
    for (const Expr e : nodes_of(values)) {
      if (e->has_loop) return false;
      if (!e.uses(along)) continue;
      if (e.is(Op::Load) && !segments_.empty() && setting_.layouts.step(e, along) != 1)
        return false;
      ++operations;
    }
    return !keys_.kernels.empty() && operations <= kMaxRepeatedOperations;
  }

  Exprs at(Expr position) const {
    Exprs indices = segments_;
    indices.push_back(position);
    return indices;
  }

  const Tensor* buffer(const char* name, DType type, Expr size) const {
    Exprs shape = shape_of(segments_);
    shape.push_back(size);
    return context_.buffer(name, type, shape);
  }

  /// Where an element was at the start.
  Expr position_of(Expr element) const {
    if (order_.positions == nullptr) return element;
    const Expr position = load(context_, order_.positions, at(element), has_order_, element);
    return clamp(position, context_.integer(0), group_.axes.back()[1] - 1);
  }

  /// It is worked out again in the calls for which `repeats` holds.
  Expr value_of(const KeyWord& word, Expr element, Expr repeats) const {
    const Expr position = order_.word ? element : position_of(element);
    const Expr selected = order_.word ? has_order_ : literal(repeats, 0);
    Expr value = load(context_, word.stored, at(position), ~repeats & ~selected);
    value = select(repeats, substitute(word.value, group_.axes.back(), position), value);
    return order_.word ? load(context_, order_.word, at(element), selected, value) : value;
  }

  RadixInput radix_input(const KeyWord& word) const {
    return {segments_,
            count_,
            capacity_,
            [this, &word](Expr i) { return value_of(word, i, context_.boolean(false)); },
            word.least,
            word.bits,
            [this](Expr i) { return position_of(i); }};
  }

  void select_first() {
    const Expr limit = group_.stage->shape.back();
    if (keys_.words.size() > 1 || setting_.facts.proves(ge(limit, group_.axes.back()[1]))) return;
    const KeyWord& word = keys_.words[0];
    const Expr most = capacity_ / kSelectivity;
    const Expr selects = ~is_short_ & le(limit, most);
    if (selects.equals(0)) return;
    const Expr taken = max(0, min(limit, most));
    const Order order{buffer("order", DType::Int64, taken),
                      buffer("keys", word.stored->type, taken)};
    add(selects, [&] {
      return radix_select_kernels(group_, radix_input(word), order.positions, order.word, setting_);
    });
    order_ = order;
    has_order_ = selects;
    count_ = select(selects, taken, count_);
  }

  std::vector<Kernel> radix_kernels() const {
    Sorter pass = *this;
    std::vector<Kernel> kernels;
    for (const KeyWord& word : llvm::reverse(keys_.words)) {
      const Tensor* order =
          &word == keys_.words.data() ? group_.stage : buffer("order", DType::Int64, capacity_);
      llvm::append_range(kernels,
                         radix_sort_kernels(group_, pass.radix_input(word), order, setting_));
      pass.order_ = {order};
      pass.has_order_ = context_.boolean(true);
    }
    return kernels;
  }

  Kernel search_kernel(Expr repeats_keys) const {
    const Epilogue* epilogue = request_.epilogue;
    Group group = repeats_keys.equals(0) ? group_ : request_.group;
    if (epilogue)
      group.stages.insert(group.stages.end() - 1, epilogue->group.stages.begin(),
                          epilogue->group.stages.end());
    return rank_by_search(group, ranked(repeats_keys, epilogue), setting_);
  }

  RankedElements ranked(Expr repeats_keys, const Epilogue* epilogue) const {
    const auto keys = [this, repeats_keys](Expr element) {
      Exprs words;
      for (const KeyWord& word : keys_.words)
        words.push_back(value_of(word, element, repeats_keys));
      return words;
    };
    const auto place = [this, epilogue](Expr element, Expr rank) {
      const Exprs shape = group_.stage->shape;
      const Expr position = epilogue ? epilogue->position : context_.axis(group_.axes.back()[1]);
      Statements stores{Let{position, setting_.flatten(position_of(element))[0]},
                        Store{group_.stage, ravel(context_, at(rank), shape), {position}, {}}};
      if (epilogue) {
        const Group& maps = epilogue->group;
        for (const auto [axis, index] : llvm::zip(maps.axes, at(rank)))
          stores.emplace_back(Let{axis, index});
        llvm::append_range(
            stores, LoopNest(maps, setting_.flatten(maps.values), setting_.layouts).statements());
      }
      return Statements{Branch{lt(rank, shape.back()), std::move(stores), {}}};
    };
    return {segments_, count_, keys, place};
  }

  const Request& request_;
  Setting& setting_;
  Context& context_;
  const StoredKeys keys_;
  const Group group_;
  const Exprs segments_;
  /// How many elements of a segment are left to sort.
  Expr count_;
  /// Whether whole segments are counted; and how many elements radix passes have room for.
  const Expr is_short_;
  const Expr capacity_;
  /// It holds in the calls for which `has_order_` does.
  Order order_;
  Expr has_order_;
  std::vector<Kernel> kernels_;
};

}  // namespace

Outcome sort(const Request& request) { return request.accept(Sorter(request).run()); }

}  // namespace detfuse::scheduler::cuda

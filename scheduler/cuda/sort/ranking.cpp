#include "scheduler/cuda/sort/ranking.h"

#include <bit>

#include "scheduler/common/scatter.h"
#include "scheduler/cuda/kernel_writer.h"
#include "scheduler/cuda/schedules.h"

namespace detfuse::scheduler::cuda {

using namespace ir;

namespace {

/// A block's keys lie in slots, of which the last is always padding.
constexpr int kSlots = kTreeKeys + 1;
constexpr int kTreeDepth = std::countr_zero<unsigned>(kSlots);
constexpr int kThreadsPerSlot = 4;
/// A thread makes this many searches side by side, to hide the latency of their steps.
constexpr int kSearches = 4;

/// Whether the words `a` sort before `b`. If they are equal, `tie` says.
Expr precedes(llvm::ArrayRef<Expr> a, llvm::ArrayRef<Expr> b, Expr tie) {
  for (size_t i = a.size(); i-- > 0;) tie = lt(a[i], b[i]) | (eq(a[i], b[i]) & tie);
  return tie;
}

/// Where the key of a rank lies in a tree whose root is node 1, and in which node i has the
/// children 2i and 2i + 1. A level is then contiguous, so a warp's searches seldom meet in a bank
/// of shared memory. The last slot goes to the unused node 0.
Expr node_of(Expr rank) {
  Expr node = literal(rank, 0);
  for (int height = kTreeDepth; height-- > 0;)
    node = select(ne((rank + 1) >> height & 1, 0), (rank + 1 + kSlots) >> (height + 1), node);
  return node;
}

class TreeRanker : KernelWriter {
 public:
  TreeRanker(const Group& group, const RankedElements& elements, Setting& setting)
      : KernelWriter(setting),
        elements_(elements),
        own_(context_.axis(elements.count), zero_ + kTreeKeys),
        owned_(own_.end - own_.begin),
        slots_(zero_ + kSlots) {
    Exprs grid = elements.segments;
    grid.push_back(own_.piece);
    kernel_ = new_kernel(group, grid, kSlots * kThreadsPerSlot);
    kernel_.description =
        "sort: by counting, with a search tree of " + std::to_string(kTreeKeys) + " keys a block";
  }

  Kernel run() && {
    build_tree();
    tally_others();
    place_own();
    return std::move(kernel_);
  }

 private:
  /// A table in shared memory for each word of the keys.
  using Tables = llvm::SmallVector<const Tensor*, 2>;

  /// Ranks the block's keys among themselves, pair by pair. Padding has the greatest key, and only
  /// a segment's last block has more than one slot of it.
  void build_tree() {
    const Expr thread = kernel_.thread;
    const Expr slot = thread % kSlots;
    const Exprs mine = take_keys(own_.begin + slot, lt(slot, owned_));
    const Tables unsorted = tables_for(mine);
    tree_ = tables_for(mine);
    const Tensor* ranks = counters();
    tallies_ = counters();
    slot_at_ = counters();
    add_if(lt(thread, kSlots), [&] {
      put(unsorted, slot, mine);
      add({Store{ranks, slot, {narrow(zero_)}, {}}, Store{tallies_, slot, {narrow(zero_)}, {}}});
    });
    add({Barrier{}});

    const Expr step = context_.axis(slots_ / kThreadsPerSlot);
    const Expr other = thread / kSlots * step[1] + step;
    const Expr is_ahead = precedes(get(unsorted, other), mine, lt(other, slot));
    add({Atomic{Combiner::Sum, ranks, slot, reduce(Combiner::Sum, step, narrow(is_ahead))},
         Barrier{}});

    add_if(lt(thread, kSlots), [&] {
      const Expr rank = let(read(ranks, slot), slots_);
      put(tree_, let(node_of(rank), slots_), mine);
      add({Store{slot_at_, rank, {narrow(slot)}, {}}});
    });
    add({Barrier{}});
  }

  /// Counts the segment's other elements by how many of the block's own come before them.
  void tally_others() {
    const int threads = kernel_.threads();
    const Expr others = elements_.count - owned_;
    const Expr first = context_.axis(elements_.count);
    const auto number = [&](int i) { return first + i * threads; };
    const auto is_later = [&](int i) { return ge(number(i), own_.begin); };
    Statements searches = nested([&] {
      std::array<Exprs, kSearches> keys;
      std::array<Expr, kSearches> nodes;
      for (int i = 0; i < kSearches; ++i)
        keys[i] = take_keys(number(i) + select(is_later(i), owned_, zero_), context_.boolean(true));
      nodes.fill(zero_ + 1);
      for (int level = 0; level < kTreeDepth; ++level) {
        for (int i = 0; i < kSearches; ++i) {
          const Expr right = precedes(get(tree_, nodes[i]), keys[i], is_later(i));
          nodes[i] = let(nodes[i] * 2 + cast(right, DType::Int64), zero_ + (4 << level));
        }
      }
      for (int i = 0; i < kSearches; ++i) {
        add({Branch{lt(number(i), others),
                    {Atomic{Combiner::Sum, tallies_, nodes[i] - kSlots, narrow(zero_ + 1)}},
                    {}}});
      }
    });
    add({Loop{first, kernel_.thread, others, zero_ + threads * kSearches, 1, 0,
              std::move(searches)},
         Barrier{}});
  }

  /// The thread of index r takes the block's key of rank r, which follows the tallies up to r.
  void place_own() {
    const Expr thread = kernel_.thread;
    const Expr slot = thread % kSlots;
    const Expr tally = let(read(tallies_, slot), elements_.count);
    const Expr before = sum_before(kernel_, setting_, tally, kernel_.body);
    add_if(lt(thread, owned_), [&] {
      const Expr element =
          let(own_.begin + cast(read(slot_at_, slot), DType::Int64), elements_.count);
      add(elements_.place(element, let(thread + before + tally, elements_.count)));
    });
  }

  /// The keys of `element`, or of the last one if it is past that. They are the greatest that there
  /// can be unless it `is_real`.
  Exprs take_keys(Expr element, Expr is_real) {
    const Expr within = let(min(element, elements_.count - 1), elements_.count);
    Exprs words = setting_.flatten(elements_.keys(within));
    for (Expr& word : words)
      word = let_word(select(is_real, word, context_.constant(highest(word->type), word->type)));
    return words;
  }

  const Tensor* counters() { return setting_.add_local(kernel_, DType::Int32, kSlots); }

  Tables tables_for(llvm::ArrayRef<Expr> words) {
    Tables tables;
    for (const Expr word : words) tables.push_back(setting_.add_local(kernel_, word->type, kSlots));
    return tables;
  }

  void put(const Tables& tables, Expr slot, llvm::ArrayRef<Expr> words) {
    for (size_t i = 0; i < tables.size(); ++i) add({Store{tables[i], slot, {words[i]}, {}}});
  }

  static Exprs get(const Tables& tables, Expr slot) {
    Exprs words;
    for (const Tensor* table : tables) words.push_back(read(table, slot));
    return words;
  }

  const RankedElements& elements_;
  /// The block's elements, and how many they are.
  const Pieces own_;
  const Expr owned_;
  const Expr slots_;
  Tables tree_;
  /// By rank within the block: the key's slot, and how many others fall just before it.
  const Tensor* slot_at_ = nullptr;
  const Tensor* tallies_ = nullptr;
};

}  // namespace

Kernel rank_by_pairs(const Group& group, const RankedElements& elements, Setting& setting) {
  Context& context = setting.context;
  const Expr own = context.axis(elements.count);
  const Expr other = context.axis(elements.count);
  const Expr is_ahead = precedes(elements.keys(other), elements.keys(own), lt(other, own));
  const Expr ahead = reduce(Combiner::Sum, other, cast(is_ahead, DType::Int32));
  const Expr rank = context.axis(elements.count);
  Statements body{Let{rank, setting.flatten(cast(ahead, DType::Int64))[0]}};
  llvm::append_range(body, elements.place(own, rank));
  Exprs axes = elements.segments;
  axes.push_back(own);
  Kernel kernel = item_kernel(group, axes, std::move(body), kItemThreads, kItemThreads);
  kernel.description = "sort: compares all pairs";
  return kernel;
}

Kernel rank_by_search(const Group& group, const RankedElements& elements, Setting& setting) {
  return TreeRanker(group, elements, setting).run();
}

}  // namespace detfuse::scheduler::cuda

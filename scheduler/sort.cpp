#include <bit>

#include "ir/search.h"
#include "scheduler/mapping.h"
#include "scheduler/stages.h"

namespace detfuse::scheduler {

using namespace ir;

namespace {

/// On CUDA, runs of this length are ranked by counting, and then merged so many at a time.
constexpr int64_t kFirstRun = 256;
constexpr int64_t kFanIn = 8;

/// An integer that is ordered as Tensor::Kind::Sort orders the key.
Expr ordinal(Expr key) {
  if (!is_float(key->type)) return key;
  const DType type = key->type == DType::Float64 ? DType::Int64 : DType::Int32;
  const Expr most = key->context->constant(highest(type), type);
  const Expr bits = bitcast(key + 0.0, type);
  return select(eq(key, key), select(lt(bits, 0), bits ^ most, bits), most);
}

/// The keys in as few integers as their ranges allow, the most significant first.
Exprs pack(llvm::ArrayRef<Expr> keys) {
  struct Word {
    Expr value;
    int bits;
  };
  std::vector<Word> words;
  for (const Expr given : keys) {
    const Expr key = cast(ordinal(given), DType::Int64);
    const int bits = std::bit_width(static_cast<uint64_t>(key->range.max) - key->range.min);
    if (words.empty() || words.back().bits + bits > 63) {
      words.push_back({key, bits});
      continue;
    }
    Word& word = words.back();
    word = {word.value << bits | (key - key->range.min), word.bits + bits};
  }
  Exprs packed;
  for (const Word& word : words) {
    const bool fits = word.value->range.within(Interval::of(DType::Int32));
    packed.push_back(fits ? cast(word.value, DType::Int32) : word.value);
  }
  return packed;
}

/// Whether the words `a` come before `b`, which on a tie they do if `first`.
Expr precedes(llvm::ArrayRef<Expr> a, llvm::ArrayRef<Expr> b, Expr first) {
  Expr result = first;
  for (size_t i = a.size(); i-- > 0;) result = lt(a[i], b[i]) | (eq(a[i], b[i]) & result);
  return result;
}

/// A merge sort in which every element finds its own place, by bisecting the other runs. No thread
/// waits for another, and keys of any width take the same few launches. With a limit, each run
/// keeps only that many.
class MergeSort {
 public:
  /// A table is the words of the keys, and then each element's first position.
  using Table = llvm::SmallVector<const Tensor*, 4>;

  MergeSort(const Group& group, const Setting& setting)
      : group_(group),
        setting_(setting),
        context_(setting.context),
        segments_(group.axes.begin(), group.axes.end() - 1),
        count_(max(group.axes.back()[1], 0)),
        limit_(max(group.stage->shape.back(), 0)) {}

  void append_to(std::vector<Kernel>& kernels, const Table& keys) {
    std::array<Table, 2> tables;
    for (Table& table : tables) {
      for (const Tensor* word : keys)
        table.push_back(context_.buffer("runs", word->type, word->shape));
      table.push_back(context_.buffer("runs", DType::Int32, keys[0]->shape));
    }
    kernels.push_back(rank(keys, tables[0]));

    Expr last_run = context_.integer(kFirstRun);
    Expr last_side = context_.integer(0);
    int side = 0;
    for (int64_t run = kFirstRun; run * kFanIn < INT32_MAX; run *= kFanIn, side ^= 1) {
      const Expr needed = gt(count_, run * kFanIn);
      if (needed.equals(0)) break;
      // As an argument rather than a constant, the length lets all passes share their code.
      const Expr length = max(1, min(run, count_));
      kernels.push_back(merge(
          length, [&](size_t i) { return tables[side][i]; }, {}, tables[side ^ 1]));
      kernels.back().when = needed;
      last_run = select(needed, context_.integer(run * kFanIn), last_run);
      last_side = select(needed, context_.integer(side ^ 1), last_side);
    }
    Table either;
    for (size_t i = 0; i < tables[0].size(); ++i)
      either.push_back(context_.choice("runs", {tables[0][i], tables[1][i]}));
    columns_ = either.size();
    kernels.push_back(
        merge(last_run, [&](size_t i) { return either[i]; }, last_side, {group_.stage}));
  }

 private:
  Exprs at(Expr position, Expr side = {}) const {
    Exprs indices = segments_;
    if (side) indices.insert(indices.begin(), side);
    indices.push_back(position);
    return indices;
  }

  /// Where `wanted`, writes `values` to `targets` at `position`.
  Kernel place(llvm::ArrayRef<Expr> axes, Expr wanted, Expr position, Exprs values,
               const Table& targets) const {
    const size_t count = values.size();
    values.push_back(wanted & lt(position, targets[0]->shape.back()));
    values.push_back(ravel(context_, at(position), targets[0]->shape));
    values = setting_.flatten(values);
    Statements stores;
    for (size_t i = 0; i < count; ++i)
      stores.emplace_back(Store{targets[i], values.back(), {values[i]}, {}});
    Exprs grid = segments_;
    llvm::append_range(grid, axes);
    return item_kernel(group_, grid, {Branch{values[count], std::move(stores), {}}},
                       setting_.target);
  }

  Kernel rank(const Table& keys, const Table& target) {
    columns_ = target.size();
    const Expr own = context_.axis(count_);
    const Expr start = own / kFirstRun * kFirstRun;
    const Expr other = context_.var(start, min(count_, start + kFirstRun));
    Exprs mine;
    Exprs theirs;
    for (const Tensor* word : keys) {
      mine.push_back(load(context_, word, at(own)));
      theirs.push_back(load(context_, word, at(other)));
    }
    const Expr ahead =
        reduce(Combiner::Sum, other, cast(precedes(theirs, mine, lt(other, own)), DType::Int32));
    mine.push_back(cast(own, DType::Int32));
    Kernel kernel = place(own, context_.boolean(true),
                          start + min(kFirstRun, max(0, cast(ahead, DType::Int64))), mine, target);
    kernel.description = "sort: runs of " + std::to_string(kFirstRun) + " by counting";
    return kernel;
  }

  /// The last merge, which has one target, writes only positions.
  Kernel merge(Expr length, llvm::function_ref<const Tensor*(size_t)> source, Expr side,
               const Table& target) const {
    const Expr kept = min(length, limit_);
    const Expr run = context_.axis(ceil_div(count_, length));
    const Expr own = context_.axis(kept);
    const auto length_of = [&](Expr r) { return min(kept, count_ - r * length); };
    const auto row = [&](Expr position, Expr mask, size_t columns) {
      Exprs values;
      for (size_t i = 0; i < columns; ++i)
        values.push_back(load(context_, source(i), at(position, side), mask));
      return values;
    };
    const Expr exists = lt(own, length_of(run));
    Exprs mine = row(run * length + own, exists, columns_);
    const auto words = llvm::ArrayRef<Expr>(mine).drop_back();

    const Expr first = run / kFanIn * kFanIn;
    const Expr sibling =
        context_.var(first, select(exists, min(run[1], first + kFanIn) - 1, first));
    const Expr other = select(lt(sibling, run), sibling, sibling + 1);
    const Expr ahead = count_leading(length_of(other), kept, [&](Expr position, Expr within) {
      return precedes(row(other * length + position, within, words.size()), words,
                      lt(sibling, run));
    });
    const Expr total =
        cast(reduce(Combiner::Sum, sibling, cast(ahead, DType::Int32)), DType::Int64);
    const Expr position = own + min(count_, max(0, total));
    if (target.size() == 1) mine = {cast(mine.back(), DType::Int64)};
    Kernel kernel =
        place({run, own}, exists & lt(position, limit_), first * length + position, mine, target);
    kernel.description = "sort: merges " + std::to_string(kFanIn) + " runs";
    return kernel;
  }

  const Group& group_;
  const Setting& setting_;
  Context& context_;
  Exprs segments_;
  Expr count_;
  Expr limit_;
  size_t columns_ = 0;
};

Kernel radix_kernel(const Group& group, llvm::ArrayRef<const Tensor*> words) {
  Context& context = group.context();
  const Expr elements = count_of(context, group.axes);
  Kernel kernel = new_kernel(group, min(1, elements), 1);
  kernel.radix_sort = {words, group.stage, context.buffer("scratch", DType::UInt8, elements * 32),
                       count_of(context, llvm::ArrayRef<Expr>(group.axes).drop_back())};
  kernel.description = "sort: the runtime's radix sort";
  return kernel;
}

}  // namespace

std::vector<Kernel> sort_kernels(const Group& group, Setting& setting) {
  Group keys = group;
  keys.stage = nullptr;
  keys.values.clear();
  keys.outputs.clear();
  const Exprs shape = shape_of(group.axes);
  MergeSort::Table words;
  for (const Expr word : pack(group.values)) {
    // A stage that holds a word as it is needs no copy.
    if (word.is(Op::Load) && word->tensor->is_stage() && word->tensor->shape == shape &&
        word == load(setting.context, word->tensor, group.axes)) {
      words.push_back(word->tensor);
      continue;
    }
    words.push_back(setting.context.buffer("keys", word->type, shape));
    keys.values.push_back(word);
    keys.outputs.push_back(words.back());
  }
  std::vector<Kernel> kernels;
  if (!keys.values.empty()) kernels = map_group(keys, setting.context.boolean(true), setting);

  Group sorting = group;
  sorting.ops = {group.stage->name};
  if (setting.target.is_cuda()) {
    MergeSort(sorting, setting).append_to(kernels, words);
  } else {
    kernels.push_back(radix_kernel(sorting, words));
  }
  return kernels;
}

}  // namespace detfuse::scheduler

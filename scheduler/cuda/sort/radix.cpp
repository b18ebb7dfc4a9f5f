#include "scheduler/cuda/sort/radix.h"

#include "ir/analysis/search.h"
#include "scheduler/cuda/kernel_writer.h"
#include "scheduler/cuda/schedules.h"

namespace detfuse::scheduler::cuda {

using namespace ir;

namespace {

/// A block has a thread for each value of a digit, and a thread has its share of a tile's keys.
constexpr int kDigitBits = 8;
constexpr int kBins = 1 << kDigitBits;
constexpr int kRadixWarps = kBins / kWarp;
constexpr int kThreadKeys = 8;
constexpr int kTileKeys = kBins * kThreadKeys;

/// Where things lie in a segment's row of the control buffer, which starts as zeros.
struct Control {
  /// Of the first segment only: the tickets taken in each of two launches.
  static constexpr int kTickets = 0;
  /// How many blocks have finished a pass.
  static constexpr int kDone = 2;
  static constexpr int kFirstKey = 3;
  /// A select's Threshold before each pass.
  static constexpr int kThresholds = 4;
  /// For each pass, how many keys have each digit. The nodes of `look_back` follow.
  static constexpr int kCounts = 32;
};

/// The leading digits of the last key that a select takes, and how many keys are below those.
struct Threshold {
  Expr key;
  Expr below;
};

class Radix : KernelWriter {
 public:
  Radix(const Group& group, const RadixInput& input, const Tensor* order, Setting& setting)
      : KernelWriter(setting),
        group_(group),
        input_(input),
        order_(order),
        type_(input.bits <= 32 ? DType::Int32 : DType::Int64),
        passes_(std::max(1, (input.bits + kDigitBits - 1) / kDigitBits)),
        tiles_(context_.axis(input.count), context_.integer(kTileKeys)),
        segments_(count_of(context_, input.segments)),
        segment_(ravel(context_, input.segments, shape_of(input.segments))),
        limit_(max(order->shape.back(), 0)) {
    const Expr row =
        select(gt(input.capacity, 0),
               (ceil_div(input.capacity, kTileKeys) + passes_) * kBins + Control::kCounts, zero_);
    control_ = context_.buffer("control", DType::Int64, segments_ * row);
    row_ = segment_ * row;
  }

  std::vector<Kernel> sort() {
    const Expr size = segments_ * input_.capacity * 2;
    keys_ = context_.buffer("keys", type_, size);
    positions_ = context_.buffer("positions", DType::Int32, size);
    return {clear(), count_digits(), run_passes()};
  }

  std::vector<Kernel> select_first(const Tensor* words) {
    return {clear(), find_threshold(), take_to_threshold(words)};
  }

 private:
  using Function = llvm::function_ref<Expr(Expr)>;

  Kernel clear() const {
    Kernel kernel = fill_kernel(group_, control_, zero_);
    kernel.reason = "a sort's counters must be 0 before any block adds to them";
    return kernel;
  }

  /// Counts the digits of all passes, and copies the elements to where the first pass reads them.
  Kernel count_digits() {
    const Exprs grid = begin({}, "sort: counts the digits of " + passes_text());
    kernel_.reason = "each pass of a sort needs the counts of all keys";
    add(bind_axes(grid, kernel_.block));
    const Tensor* counts = zeroed(passes_);
    add({Barrier{}});
    const Exprs keys = take_keys();
    const Exprs positions = take_positions(input_.position);
    for (int i = 0; i < kThreadKeys; ++i) {
      Statements each = put(zero_, element(i), keys[i], positions[i]);
      for (int pass = 0; pass < passes_; ++pass)
        each.emplace_back(tally(counts, digit(keys[i], zero_ + pass) + pass * kBins));
      add({Branch{lt(element(i), input_.count), each, {}}});
    }
    add({Branch{eq(element(0), 0), {set(zero_ + Control::kFirstKey, keys[0])}, {}}, Barrier{}});
    for (int pass = 0; pass < passes_; ++pass)
      add_counts(zero_ + pass, read(counts, kernel_.thread + pass * kBins));
    return std::move(kernel_);
  }

  /// From the lowest digit up. A pass is skipped if all keys share its digit.
  Kernel run_passes() {
    const Expr pass = context_.axis(context_.integer(passes_));
    const Exprs grid = begin(pass, "sort: by radix, in at most " + passes_text());
    const Tensor* counts = zeroed(kRadixWarps);
    add(take_ticket(kernel_, setting_, grid, control_, zero_ + Control::kTickets));

    const Expr first = cast(get(zero_ + Control::kFirstKey), type_);
    Expr varying = zero_;
    for (int other = 0; other < passes_; ++other) {
      const Expr alike = get(count_at(zero_ + other, digit(first, zero_ + other)));
      varying = varying + cast(ne(alike, input_.count), DType::Int64) * (1 << other);
    }
    const Expr needed = let(max(varying, 1), zero_ + (1 << passes_));
    Expr step = zero_;
    for (int other = 0; other < passes_; ++other)
      step = step + select(lt(other, pass), needed >> other & 1, zero_);

    add_if(ne(needed >> pass & 1, 0), [&] {
      await_passes(step);
      const auto from = [&](const Tensor* table) {
        return [&, table](Expr i) { return read(table, place(step & 1, i), lt(i, input_.count)); };
      };
      distribute(
          counts, take(from(keys_)), from(positions_), kDigitBits,
          [&](Expr key) { return digit(key, pass); }, get(count_at(pass, kernel_.thread)), step,
          [&](Expr target, Expr key, Expr position) {
            return Branch{eq(needed >> pass, 1),
                          {give(target, position)},
                          put((step + 1) & 1, target, key, position)};
          });
      finish_pass();
    });
    return std::move(kernel_);
  }

  /// From the highest digit down, each pass counts the keys that match the threshold so far.
  Kernel find_threshold() {
    const Expr pass = context_.axis(context_.integer(passes_));
    const Exprs grid = begin(pass, "sort: finds the last key to take, in " + passes_text());
    kernel_.reason = "no key can be taken until the last one to take is known";
    const Tensor* counts = zeroed(1);
    add(take_ticket(kernel_, setting_, grid, control_, zero_ + Control::kTickets));
    const Exprs keys = take_keys();
    await_passes(pass);
    const Expr known = threshold_before(pass).key;
    const Expr which = passes_ - 1 - pass;
    const Expr leading = literal(known, -kBins) << cast(which * kDigitBits, type_);
    for (int i = 0; i < kThreadKeys; ++i) {
      add({Branch{lt(element(i), input_.count) & eq((keys[i] ^ known) & leading, 0),
                  {tally(counts, digit(keys[i], which))},
                  {}}});
    }
    add({Barrier{}});
    add_counts(pass, read(counts, kernel_.thread));
    finish_pass();
    return std::move(kernel_);
  }

  /// The keys below the threshold, and then the first of those that equal it.
  Kernel take_to_threshold(const Tensor* words) {
    const Exprs grid = begin({}, "sort: takes the keys up to that one");
    kernel_.reason = "a sort needs all of its keys, and reads each more than once";
    const Tensor* counts = zeroed(kRadixWarps);
    add(take_ticket(kernel_, setting_, grid, control_, zero_ + Control::kTickets + 1));
    const Exprs keys = take_keys();
    const Threshold last = threshold_before(zero_ + passes_);
    const Expr sign = context_.constant(lowest(type_), type_);
    const auto side = [&](Expr key) {
      return select(lt(key ^ sign, last.key ^ sign), zero_,
                    select(eq(key, last.key), zero_ + 1, zero_ + 2));
    };
    distribute(
        counts, keys, input_.position, 2, side, select(eq(kernel_.thread, 0), last.below, zero_),
        zero_, [&](Expr target, Expr key, Expr position) {
          const Store word{words, segment_ * limit_ + target, {word_of(key, words->type)}, {}};
          return Branch{lt(side(key), 2) & lt(target, limit_), {give(target, position), word}, {}};
        });
    return std::move(kernel_);
  }

  /// Every block works it out from the pass before, and the first one records it for the next.
  Threshold threshold_before(Expr pass) {
    const Tensor* found = setting_.add_local(kernel_, DType::Int64, 2);
    const Expr thread = kernel_.thread;
    const Expr slot = pass * 2 + Control::kThresholds;
    add({Branch{eq(pass, 0) & lt(thread, 2), {Store{found, thread, {zero_}, {}}}, {}}});
    add_if(gt(pass, 0), [&] {
      const Expr own = let_word(get(count_at(pass - 1, thread)));
      const Expr key = let_word(get(slot - 2) | thread << (passes_ - pass) * kDigitBits);
      const Expr earlier = let_word(get(slot - 1));
      const Expr below = let_word(earlier + sum_before(kernel_, setting_, own, kernel_.body));
      add({Branch{lt(below, limit_) & le(limit_, below + own),
                  {Store{found, zero_, {key, below}, {}},
                   Branch{eq(tiles_.piece, 0), {set(slot, key), set(slot + 1, below)}, {}}},
                  {}}});
    });
    add({Barrier{}});
    return {let_word(cast(read(found, zero_), type_)), let(read(found, zero_ + 1), limit_ + 1)};
  }

  /// A stable counting sort by `bin_of` the keys, which has `bits` and is greatest for a key of all
  /// ones. `total` is how many of the segment's keys are in the thread's bin. The tile is sorted in
  /// shared memory first, so that neighbouring threads `write` neighbouring targets.
  void distribute(const Tensor* counts, llvm::ArrayRef<Expr> keys, Function position, int bits,
                  Function bin_of, Expr total, Expr step,
                  llvm::function_ref<Statement(Expr target, Expr key, Expr position)> write) {
    const Expr thread = kernel_.thread;
    const Expr own_counts = thread / kWarp * kBins;
    const Expr tile = zero_ + kTileKeys;
    Exprs ranks;
    for (const Expr key : keys)
      add({Claim{ranks.emplace_back(context_.axis(tile)), counts, own_counts, bin_of(key), bits}});
    const Exprs positions = take_positions(position);
    add({Barrier{}});

    Exprs earlier{zero_};
    for (int warp = 0; warp < kRadixWarps; ++warp)
      earlier.push_back(earlier.back() + let(read(counts, thread + warp * kBins), tile + 1));
    const Expr own = earlier.pop_back_val();
    const Expr starts = let_word(sum_before(kernel_, setting_, total << 32 | own, kernel_.body));
    const Expr start = let(starts & UINT32_MAX, tile + 1);
    for (int warp = 0; warp < kRadixWarps; ++warp)
      add({Store{counts, thread + warp * kBins, {narrow(start + earlier[warp])}, {}}});
    add({Barrier{}});

    const Tensor* tile_keys = setting_.add_local(kernel_, type_, kTileKeys);
    const Tensor* tile_positions = setting_.add_local(kernel_, DType::Int32, kTileKeys);
    for (int i = 0; i < kThreadKeys; ++i) {
      const Expr slot = let(read(counts, own_counts + bin_of(keys[i])) + narrow(ranks[i]), tile);
      add({Store{tile_keys, slot, {keys[i]}, {}}, Store{tile_positions, slot, {positions[i]}, {}}});
    }
    const Tensor* shifts = setting_.add_local(kernel_, DType::Int32, kBins);
    add_if(lt(thread, 1 << bits), [&] {
      look_back(shifts, own, step);
      add({Store{shifts, thread, {read(shifts, thread) + narrow((starts >> 32) - start)}, {}}});
    });
    add({Barrier{}});

    const Expr slot = context_.axis(tile);
    const Expr key = read(tile_keys, slot);
    const Expr target = context_.axis(input_.count);
    add({shared_loop(slot, zero_, tiles_.end - tiles_.begin, 1, thread,
                     {Let{target, cast(read(shifts, bin_of(key)) + narrow(slot), DType::Int64)},
                      write(target, key, read(tile_positions, slot))})});
  }

  /// Sets the thread's element of `sums` to the sum of `own` over the earlier tiles. The tiles are
  /// the nodes of a Fenwick tree, so each waits for one other for every bit set in its number. A
  /// node has the step above its sum, so that all steps can use the same ones.
  void look_back(const Tensor* sums, Expr own, Expr step) {
    const Expr thread = kernel_.thread;
    const Expr tile = tiles_.piece;
    const auto node = [&](Expr which) { return row_ + count_at(which + passes_, thread); };
    const Expr stamp = (step + 1) << 32;
    const Expr level = context_.axis(zero_ + 24);
    const Expr above = tile >> level;
    const Expr word = word_var(context_);
    const Expr so_far = read(sums, thread);
    const Expr covered = context_.axis(tile[1] + 1);
    const Statements gather{Let{covered, above << level},
                            Await{word, control_, node(covered - 1), stamp, false},
                            Store{sums, thread, {so_far + narrow(word)}, {}}};
    const Atomic publish{Combiner::Max, control_, node(tile),
                         stamp + own + cast(so_far, DType::Int64)};
    const Expr is_first_gap = eq((tile + 1) >> level << level, tile + 1);
    add({Store{sums, thread, {narrow(zero_)}, {}},
         serial_loop(level, zero_, min(level[1], bit_width(tile) + 1), 1,
                     {Branch{ne(above & 1, 0), gather, {Branch{is_first_gap, {publish}, {}}}}})});
  }

  void await_passes(Expr passes) {
    const Await wait{word_var(context_), control_, row_ + Control::kDone, passes * tiles_.piece[1]};
    add({Branch{eq(kernel_.thread, 0), {wait}, {}}, Barrier{}});
  }

  void finish_pass() {
    const Atomic done{Combiner::Sum, control_, row_ + Control::kDone, zero_ + 1, {}, true};
    add({Barrier{}, Branch{eq(kernel_.thread, 0), {done}, {}}});
  }

  /// Starts a kernel with a block for each tile of each segment, and of each `pass` if that is set.
  Exprs begin(Expr pass, std::string description) {
    Exprs grid = input_.segments;
    if (pass) grid.insert(grid.begin(), pass);
    grid.push_back(tiles_.piece);
    kernel_ = new_kernel(group_, count_of(context_, grid), kBins);
    kernel_.description = std::move(description);
    return grid;
  }

  std::string passes_text() const {
    return std::to_string(passes_) + (passes_ == 1 ? " pass" : " passes");
  }

  /// An element's word less the least, which is ordered as if unsigned; and the way back.
  Expr key_of(Expr element) const { return cast(input_.word(element) - input_.least, type_); }
  Expr word_of(Expr key, DType type) const {
    const Expr wide = cast(key, DType::Int64);
    return cast((type_ == DType::Int32 ? wide & UINT32_MAX : wide) + input_.least, type);
  }

  Exprs take_keys() {
    return take([&](Expr i) { return key_of(i); });
  }

  /// Shared counters, `rows` for each bin.
  const Tensor* zeroed(int rows) {
    const Tensor* counts = setting_.add_local(kernel_, DType::Int32, int64_t{rows} * kBins);
    for (int row = 0; row < rows; ++row)
      add({Store{counts, kernel_.thread + row * kBins, {narrow(zero_)}, {}}});
    return counts;
  }

  /// The elements of a warp's threads are one run, which they take a row at a time.
  Expr element(int i) const {
    const Expr thread = kernel_.thread;
    return tiles_.begin + thread / kWarp * (kWarp * kThreadKeys) + thread % kWarp + i * kWarp;
  }

  /// The thread's share of the tile. Past the end they are all ones, and so stay last.
  Exprs take(Function value_of) {
    Exprs values;
    for (int i = 0; i < kThreadKeys; ++i) {
      const Expr value = value_of(element(i));
      values.push_back(let_word(
          setting_.flatten(select(lt(element(i), input_.count), value, literal(value, -1)))[0]));
    }
    return values;
  }

  Exprs take_positions(Function position) {
    return take([&](Expr i) { return narrow(position(i)); });
  }

  Expr digit(Expr key, Expr which) const {
    return cast(key >> cast(which * kDigitBits, type_) & (kBins - 1), DType::Int64);
  }

  Atomic tally(const Tensor* counts, Expr bin) const {
    return {Combiner::Sum, counts, bin, narrow(zero_ + 1)};
  }

  static Expr count_at(Expr pass, Expr bin) { return pass * kBins + bin + Control::kCounts; }
  Expr get(Expr slot) const { return read(control_, row_ + slot); }
  Store set(Expr slot, Expr value) const {
    return {control_, row_ + slot, {cast(value, DType::Int64)}, {}};
  }

  void add_counts(Expr pass, Expr count) {
    const Expr own = let(count, zero_ + kTileKeys + 1);
    add({Branch{gt(own, 0),
                {Atomic{Combiner::Sum, control_, row_ + count_at(pass, kernel_.thread), own}},
                {}}});
  }

  /// Passes go back and forth between two sides of `keys_` and `positions_`.
  Expr place(Expr side, Expr i) const { return (segment_ * 2 + side) * input_.capacity + i; }
  Statements put(Expr side, Expr i, Expr key, Expr position) const {
    return {Store{keys_, place(side, i), {key}, {}},
            Store{positions_, place(side, i), {position}, {}}};
  }
  Statement give(Expr i, Expr position) const {
    return Branch{lt(i, limit_),
                  {Store{order_, segment_ * limit_ + i, {cast(position, DType::Int64)}, {}}},
                  {}};
  }

  const Group& group_;
  const RadixInput& input_;
  const Tensor* order_;
  DType type_;
  int passes_;
  Pieces tiles_;
  /// How many segments there are, and the block's own.
  Expr segments_;
  Expr segment_;
  Expr limit_;
  const Tensor* control_ = nullptr;
  /// Where the segment's row of `control_` starts.
  Expr row_;
  const Tensor* keys_ = nullptr;
  const Tensor* positions_ = nullptr;
};

}  // namespace

std::vector<Kernel> radix_sort_kernels(const Group& group, const RadixInput& input,
                                       const Tensor* order, Setting& setting) {
  return Radix(group, input, order, setting).sort();
}

std::vector<Kernel> radix_select_kernels(const Group& group, const RadixInput& input,
                                         const Tensor* order, const Tensor* words,
                                         Setting& setting) {
  return Radix(group, input, order, setting).select_first(words);
}

}  // namespace detfuse::scheduler::cuda

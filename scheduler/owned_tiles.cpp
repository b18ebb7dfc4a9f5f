#include <llvm/ADT/StringExtras.h>

#include "ir/rewrite.h"
#include "ir/window.h"
#include "scheduler/cooperation.h"
#include "scheduler/footprints.h"
#include "scheduler/mapping.h"
#include "scheduler/repack.h"
#include "scheduler/stages.h"
#include "scheduler/write_out.h"

namespace detfuse::scheduler {

using namespace ir;

namespace {

/// A tile's positions, how many of them lie along the last axis if there are several axes, and its
/// bytes at each position. Order within a sum follows the first two, so they are the same on every
/// CPU.
struct TileSize {
  int64_t positions;
  int64_t width;
  int64_t bytes;
};
/// A CPU writes a tile out twice as fast in long rows, and many channels share an item's
/// arithmetic.
constexpr TileSize kCpuTile{512, 128, 512};
constexpr TileSize kCudaTile{64, 16, 512};
/// Each warp adds to its own share of the tile's positions.
constexpr int kWarps = 4;
constexpr int64_t kMaxSharedBytes = 48 << 10;
/// From this level on, a footprint has so many tiles that each should search for its own steps.
constexpr int64_t kFirstSearchedLevel = 2;

llvm::SmallVector<int64_t, 3> tile_extents(size_t axes, const TileSize& size) {
  llvm::SmallVector<int64_t, 3> extents(axes, 1);
  if (axes == 0) return extents;
  extents.back() = axes == 1 ? size.positions : size.width;
  for (int64_t i = 0, left = size.positions / extents.back(); left > 1; ++i, left /= 2) {
    extents[axes - 2 - i % (axes - 1)] *= 2;
  }
  return extents;
}

class TileOwner {
 public:
  TileOwner(const Group& group, Setting& setting)
      : group_(group),
        setting_(setting),
        context_(setting.context),
        cuda_(setting.target.is_cuda()),
        scatter_(group),
        size_(cuda_ ? kCudaTile : kCpuTile),
        extents_(tile_extents(scatter_.moving.size(), size_)),
        footprints_(group, scatter_, extents_, setting),
        kernels_(std::move(footprints_.kernels)) {
    for (const size_t axis : scatter_.channels) {
      const Expr channel = scatter_.writes[0].indices[axis];
      if (!lane_ || channel[1]->range.max >= lane_[1]->range.max) lane_ = channel;
    }
    if (lane_) {
      span_ = size_.bytes / size_of(group.stage->type);
      pack_channels();
    } else {
      lane_ = context_.axis(context_.integer(1));
    }
    for (const int64_t extent : extents_) positions_ *= extent;
    scatter_.transform([&](llvm::ArrayRef<Expr> all) { return setting.flatten(all); });
  }

  std::vector<Kernel> run() {
    write_kernel();
    while (cuda_ && span_ > 1 && local_bytes() > kMaxSharedBytes) {
      span_ /= 2;
      write_kernel();
    }
    kernels_.push_back(std::move(kernel_));
    return std::move(kernels_);
  }

 private:
  void write_kernel() {
    // On CUDA, this spreads the positions that are written out together over the banks.
    pitch_ = span_ + (cuda_ ? thread_lanes() : 0);
    const Pieces across(lane_, context_.integer(span_));
    first_lane_ = across.begin;
    end_lane_ = across.end;
    const Expr position = context_.axis(footprints_.tile_count());
    Exprs grid;
    for (const size_t axis : scatter_.channels) {
      if (scatter_.writes[0].indices[axis] != lane_)
        grid.push_back(scatter_.writes[0].indices[axis]);
    }
    grid.push_back(across.piece);
    grid.insert(cuda_ ? grid.begin() : grid.end(), position);
    kernel_ = new_kernel(group_, grid, cuda_ ? kWarps * kWarp : 1);
    // Later outputs tend to be the smaller levels of a pyramid, whose tiles take longest.
    tile_ = footprints_.tile_at(cuda_ ? position[1] - 1 - position : position, kernel_.body);
    sums_ = setting_.add_local(kernel_, group_.stage->type, positions_ * pitch_);
    if (cuda_) {
      warp_ = context_.axis(context_.integer(kWarps));
      rank_ = context_.axis(context_.integer(kWarp));
      llvm::append_range(kernel_.body, bind_axes({warp_, rank_}, kernel_.thread));
    }

    const Expr at = context_.axis(context_.integer(positions_));
    const Store clear{sums_, slot(at), {context_.integer(0, sums_->type)}, {}};
    kernel_.body.emplace_back(own_lanes({own_positions(at, {clear})}));
    kernel_.body.push_back(cuda_ ? dealt_items() : serial_items());
    for (size_t output = 0; output < group_.outputs.size(); ++output) {
      const Tensor* out = group_.outputs[output];
      kernel_.body.emplace_back(Branch{eq(tile_.output, output), write_out(out), {}});
      kernel_.work = kernel_.work + cast(product(context_, out->shape), DType::Float64);
    }

    std::vector<std::string> sides;
    for (const int64_t extent : extents_) sides.push_back(std::to_string(extent));
    if (span_ > 1) sides.push_back(std::to_string(span_) + " channels");
    kernel_.description = "scatter: a block owns a tile of " +
                          (sides.empty() ? "1" : llvm::join(sides, " x ")) +
                          ", and culls items by footprint";
    kernel_.guards_stores = true;
  }

  int thread_lanes() const { return static_cast<int>(std::max<int64_t>(span_ / kWarp, 1)); }

  int64_t local_bytes() const {
    int64_t bytes = 0;
    for (const Tensor* local : kernel_.locals)
      bytes += static_cast<int64_t>(llvm::alignTo(local->shape[0]->imm * size_of(local->type), 16));
    return bytes;
  }

  /// The positions that a warp owns, or on the CPU the block: the first, and how many at most.
  int64_t share() const { return cuda_ ? (positions_ + kWarps - 1) / kWarps : positions_; }
  Expr first_position() const { return cuda_ ? warp_ * share() : context_.integer(0); }

  Loop own_positions(Expr at, Statements body) const {
    return serial_loop(at, first_position(), min(first_position() + share(), positions_), 1,
                       std::move(body));
  }

  /// What an item reads for each channel is fetched for every tile that it touches. Unless that is
  /// one run of memory already, it is made so first.
  void pack_channels() {
    const auto is_scattered = [&](Expr e) {
      return e.is(Op::Load) && e.uses(lane_) && setting_.layouts.step(e, lane_) != 1;
    };
    Rewriter pack(context_, [&](Expr e, Rewriter&) {
      if (!e.uses(lane_) || e.is(Op::Reduce) || e.is(Op::Fold)) return e;
      const auto is_axis = [&](Expr var) { return llvm::is_contained(scatter_.axes, var); };
      const bool is_data = is_float(e->type) || e.is(Op::Load) || e.is(Op::Result);
      if (!is_data || !llvm::all_of(e->vars, is_axis)) return Expr();
      if (!e->has_loop && llvm::none_of(nodes_of(e), is_scattered)) return e;
      Exprs axes = scatter_.axes;
      llvm::erase_if(axes, [e](Expr axis) { return !e.uses(axis); });
      const Group copy = packed_copy(axes, e, llvm::find(axes, lane_) - axes.begin(), setting_);
      llvm::append_range(kernels_, map_group(copy, context_.boolean(true), setting_));
      return load(context_, copy.outputs[0], axes);
    });
    for (LoopScatter::Write& write : scatter_.writes) write.value = pack(write.value);
  }

  Loop own_lanes(Statements body) const {
    Loop lanes =
        cuda_
            ? shared_loop(lane_, first_lane_, end_lane_, thread_lanes(), rank_, std::move(body))
            : serial_loop(lane_, first_lane_, end_lane_, static_cast<int>(span_), std::move(body));
    lanes.step = {};
    lanes.tail_lanes = std::min(setting_.cpu_lanes(), lanes.lanes / 2);
    return lanes;
  }

  Expr slot(Expr position) const { return position * pitch_ + (lane_ - first_lane_); }
  Expr origin(size_t moving) const {
    return tile_.numbers[scatter_.fixed.size() + moving] * extents_[moving];
  }

  /// Whether a write is made, and in the tile.
  Expr lands(const LoopScatter::Write& write) const {
    Expr inside = write.mask;
    for (size_t i = 0; i < extents_.size(); ++i) {
      const Expr index = write.indices[scatter_.moving[i]];
      inside = inside & ge(index, origin(i)) & lt(index, origin(i) + extents_[i]);
    }
    return inside;
  }

  Expr position_of(const LoopScatter::Write& write) const {
    Expr position = context_.integer(0);
    for (size_t i = 0; i < extents_.size(); ++i) {
      position = position * extents_[i] + (write.indices[scatter_.moving[i]] & (extents_[i] - 1));
    }
    return position;
  }

  Statement add_if(Expr condition, Expr position, Expr value) const {
    return Branch{
        condition, {Store{sums_, slot(position), {read(sums_, slot(position)) + value}, {}}}, {}};
  }

  llvm::ArrayRef<Expr> loops_from(size_t depth) const {
    return llvm::ArrayRef<Expr>(scatter_.loops).drop_front(depth);
  }

  /// False if the loops from number `depth` in are sure to miss the tile.
  Expr may_land(size_t depth) const {
    Expr any = context_.boolean(false);
    for (const LoopScatter::Write& write : scatter_.writes) {
      Expr may = context_.boolean(true);
      for (const Expr test : conjuncts(lands(write))) {
        if (!uses_any(test, loops_from(depth))) may = may & test;
      }
      any = any | may;
    }
    return any;
  }

  /// The range of loop number `depth`, without the steps at its ends that are sure to miss.
  std::pair<Expr, Expr> steps_of(size_t depth) const {
    const Expr loop = scatter_.loops[depth];
    const auto [early, late] = skipped_steps(loop, loops_from(depth + 1));
    return {loop[0] + early, loop[1] - late};
  }

  Statement serial_items() const {
    Statements body;
    for (const LoopScatter::Write& write : scatter_.writes)
      body.push_back(add_if(lands(write), position_of(write), write.value));
    for (size_t depth = scatter_.loops.size(); depth-- > 0;) {
      const auto [begin, end] = steps_of(depth);
      body = {serial_loop(scatter_.loops[depth], begin, end, 1, std::move(body))};
      if (depth > 0) body = {Branch{may_land(depth), std::move(body), {}}};
    }
    const auto [begin, end] = footprints_.places_near(tile_);
    Statement items = serial_loop(footprints_.place, begin, end, 1,
                                  {footprints_.if_touches(tile_, {own_lanes(std::move(body))})});
    for (const Expr var : {footprints_.corner, footprints_.level})
      items = serial_loop(var, var[0], var[1], 1, {items});
    return items;
  }

  /// The same additions in the same order. But the arithmetic that does not depend on the channel
  /// is done once, in parallel: each thread takes a range of places, then a place, then a step.
  Statement dealt_items() {
    Dealer places(kernel_, setting_);
    const auto [begin, end] = footprints_.places_near(tile_);
    Exprs bound{footprints_.level};
    llvm::append_range(bound, scatter_.items);
    const Statements round = dealt_steps(0, bound, [&, begin = begin](const Statements& body) {
      return places.with_piece(places.relay.rebind(
          footprints_.level, {Let{footprints_.place, places.relay.pass(begin) + places.number},
                              footprints_.if_touches(tile_, body)}));
    });

    const Exprs cell{footprints_.level, footprints_.corner};
    const Expr first = context_.axis(count_of(context_, cell));
    Statements offer = bind_axes(cell, first + kernel_.thread);
    llvm::append_range(offer, places.offer(max(end - begin, 0)));
    Loop cells =
        serial_loop(first, first[0], first[1], 1,
                    places.deal({Branch{lt(first + kernel_.thread, first[1]), offer, {}}}, round));
    cells.step = kernel_.thread[1];
    return cells;
  }

  /// Makes a statement that runs some others in each thread that has work, with its Vars bound.
  using Scope = llvm::function_ref<Statement(const Statements&)>;

  /// What the block does with one round of work, for which `scope` binds `bound`. That is all but
  /// the loops from number `depth` in, which are dealt as one while their ranges are known.
  Statements dealt_steps(size_t depth, const Exprs& bound, Scope scope) {
    if (depth == scatter_.loops.size()) return shared_additions(bound, scope);
    Dealer steps(kernel_, setting_);
    Statements offer, lets;
    Expr count = context_.integer(1);
    Exprs loops, firsts, lengths;
    for (const Expr loop : loops_from(depth)) {
      const auto [begin, end] = steps_of(depth + loops.size());
      if (uses_any(begin, loops) || uses_any(end, loops)) break;
      const Expr length = select(lt(begin, end), max(end - begin, 0), literal(end, 0));
      const Expr factor = word_var(context_);
      offer.emplace_back(Let{factor, min(length, Dealer::kMaxPieces)});
      const Expr estimate = cast(count, DType::Float32) * cast(factor, DType::Float32);
      count = select(lt(estimate, Dealer::kMaxPieces / 2), count * factor,
                     context_.integer(Dealer::kMaxPieces / 4));
      firsts.push_back(steps.relay.pass(begin));
      lengths.push_back(loops.empty() ? Expr() : max(steps.relay.pass(length), 1));
      loops.push_back(loop);
    }
    Expr rest = steps.number;
    for (size_t i = loops.size(); i-- > 0;) {
      lets.emplace_back(Let{loops[i], firsts[i] + (i == 0 ? rest : rest % lengths[i])});
      if (i > 0) rest = rest / lengths[i];
    }

    Exprs known = bound;
    llvm::append_range(known, loops);
    const Statements round = dealt_steps(depth + loops.size(), known, [&](const Statements& body) {
      Statements step = lets;
      llvm::append_range(step, body);
      return steps.with_piece(steps.relay.rebind(bound, step));
    });
    llvm::append_range(offer, steps.offer(count));
    if (depth > 0) offer = {Branch{may_land(depth), offer, {}}};
    return steps.deal({scope(offer)}, round);
  }

  /// Each thread works out where its step writes, and all of the values but the channels' part.
  /// Then each warp goes through the steps that write to its positions.
  Statements shared_additions(const Exprs& bound, Scope scope) {
    const Expr thread = kernel_.thread;
    const auto int32 = [](Expr e) { return cast(e, DType::Int32); };
    Relay relay(kernel_, setting_);
    // A position takes a byte. One past the last warp's stands for a write that misses.
    Exprs values, words((scatter_.writes.size() + 3) / 4, int32(thread[0]));
    Expr owners = int32(thread[0]);
    for (const LoopScatter::Write& write : scatter_.writes) {
      const Expr position =
          int32(select(lands(write), position_of(write), literal(thread, kWarps * share())));
      owners = owners | 1 << position / share();
      words[values.size() / 4] = words[values.size() / 4] | position << 8 * (values.size() % 4);
      values.push_back(write.value);
    }
    Statements step;
    for (Expr& word : words) {
      const Expr sent = cast(relay.pass(word), DType::Int64);
      word = word_var(context_, DType::Int32);
      step.emplace_back(Let{word, sent});
    }
    values = relay.pass_parts(values, bound, lane_);
    for (size_t i = 0; i < values.size(); ++i) {
      const Expr position = (words[i / 4] >> 8 * (i % 4)) & UINT8_MAX;
      step.push_back(add_if(eq(position & -share(), first_position()), position, values[i]));
    }
    step = relay.rebind(bound, step);

    // For each owner, each warp lists those of its threads that have writes for it.
    const Tensor* wanted = setting_.add_local(kernel_, DType::Int32, kernel_.threads());
    const Tensor* lists =
        setting_.add_local(kernel_, DType::UInt8, int64_t{kWarps} * kernel_.threads());
    const Tensor* lengths = setting_.add_local(kernel_, DType::UInt8, int64_t{kWarps} * kWarps);
    const auto byte = [](Expr e) { return cast(e, DType::UInt8); };
    const auto entry = [](const Tensor* table, Expr at) {
      return cast(read(table, at), DType::Int64);
    };
    Statements sends = relay.stores;
    sends.emplace_back(Store{wanted, thread, {owners}, {}});
    const Expr owner = context_.axis(warp_[1]);
    const Expr length = context_.axis(rank_[1] + 1);
    const Expr place = context_.axis(rank_[1]);
    const Expr writes = ne((read(wanted, thread) >> int32(owner)) & 1, 0);
    const Expr filled = owner * kWarps + warp_;
    const Loop file =
        serial_loop(owner, owner[0], owner[1], 1,
                    {Vote{writes, {}, length, place},
                     Branch{writes, {Store{lists, filled * kWarp + place, {byte(thread)}, {}}}, {}},
                     Branch{eq(rank_, 0), {Store{lengths, filled, {byte(length)}, {}}}, {}}});

    const Expr source = context_.axis(warp_[1]);
    const Expr list = warp_ * kWarps + source;
    step.insert(step.begin(), Let{relay.sender, entry(lists, list * kWarp + place)});
    const Loop add = serial_loop(source, source[0], source[1], 1,
                                 {serial_loop(place, place[0], entry(lengths, list), 1, step)});
    return {Store{wanted, thread, {int32(thread[0])}, {}},
            scope(sends),
            file,
            Barrier{},
            own_lanes({add}),
            Barrier{}};
  }

  /// How many steps at each end of `loop` are sure to miss the tile, along any axis.
  std::pair<Expr, Expr> skipped_steps(Expr loop, llvm::ArrayRef<Expr> inner) const {
    const Expr zero = context_.integer(0);
    Expr early = zero;
    Expr late = zero;
    for (size_t i = 0; i < extents_.size(); ++i) {
      Window all{0, {}, context_.boolean(true)};
      for (const LoopScatter::Write& write : scatter_.writes) {
        const Expr index = write.indices[scatter_.moving[i]];
        Exprs outer(index->vars.begin(), index->vars.end());
        llvm::erase_if(outer, [inner](Expr var) { return llvm::is_contained(inner, var); });
        const std::optional<Window> own = window_of(index, loop, outer);
        all.valid = own ? all.valid & own->valid : context_.boolean(false);
        if (own) llvm::append_range(all.edges, own->edges);
      }
      if (all.valid.equals(0)) continue;
      const Expr side = context_.axis(
          select(ge(footprints_.level, kFirstSearchedLevel), context_.integer(2), zero));
      const Expr steps =
          steps_outside(all, loop, eq(side, 1), origin(i), origin(i) + extents_[i] - 1);
      const Exprs ends = reduce(side, {{Combiner::Max, select(eq(side, 0), steps, zero)},
                                       {Combiner::Max, select(eq(side, 1), steps, zero)}});
      const Expr length = max(loop[1] - loop[0], 0);
      early = max(early, clamp(ends[0], zero, length));
      late = max(late, clamp(ends[1], zero, length));
    }
    return {early, late};
  }

  /// Copies the part of the tile that lies within `out`.
  Statements write_out(const Tensor* out) {
    Exprs indices = scatter_.writes[0].indices;
    for (size_t i = 0; i < scatter_.fixed.size(); ++i)
      indices[scatter_.fixed[i]] = tile_.numbers[i];
    Exprs within, ends;
    for (size_t i = 0; i < extents_.size(); ++i) {
      within.push_back(context_.axis(context_.integer(extents_[i])));
      indices[scatter_.moving[i]] = origin(i) + within.back();
      ends.push_back(min(extents_[i], out->shape[scatter_.moving[i]] - origin(i)));
    }
    const Expr offset = setting_.layouts.offset(out, indices).to_expr(context_);
    const Expr sum = read(sums_, slot(ravel(context_, within, shape_of(within))));

    const bool transposes =
        span_ > 1 && !within.empty() && scatter_.moving.back() + 1 == out->rank();
    Statements body{Store{out, offset, {sum}, {}}};
    if (transposes) {
      const Expr x = within.pop_back_val();
      const auto first = [&](Expr e) { return substitute(e, {x, lane_}, {x[0], first_lane_}); };
      const Expr stride = address_polynomial(offset).split(lane_).first.to_expr(context_);
      const TransposedTile rows{sums_,       first(offset_of(sum)),   pitch_, extents_.back(),
                                ends.back(), end_lane_ - first_lane_, out,    first(offset),
                                stride};
      body = cuda_ ? transposed_by_threads(std::get<Store>(body[0]), x, ends.back())
                   : Statements{transpose_out(rows, stage_, kernel_, setting_)};
    }
    if (cuda_ && !transposes) {
      const Expr at = context_.axis(context_.integer(positions_));
      Expr inside = context_.boolean(true);
      for (size_t i = 0; i < within.size(); ++i) inside = inside & lt(within[i], ends[i]);
      Statements each = bind_axes(within, at);
      each.emplace_back(Branch{inside, std::move(body), {}});
      return {own_lanes({own_positions(at, std::move(each))})};
    }
    for (size_t i = within.size(); i-- > 0;) {
      body = {serial_loop(within[i], within[i][0], ends[i], 1, std::move(body))};
    }
    return transposes ? body : Statements{own_lanes(std::move(body))};
  }

  Statements transposed_by_threads(const Store& store, Expr x, Expr end) const {
    const int width = 16 / size_of(sums_->type);
    const Expr column = context_.axis(x[1] / width);
    const Expr row = context_.axis(kernel_.thread[1] / column[1]);
    Statements body = bind_axes({row, column}, kernel_.thread);
    Loop along = shared_loop(x, x[0], end, width, column, {store});
    along.step = {};
    body.emplace_back(shared_loop(lane_, first_lane_, end_lane_, 1, row, {along}));
    return body;
  }

  const Group& group_;
  Setting& setting_;
  Context& context_;
  const bool cuda_;
  LoopScatter scatter_;
  const TileSize size_;
  /// Powers of two.
  const llvm::SmallVector<int64_t, 3> extents_;
  Footprints footprints_;
  std::vector<Kernel> kernels_;

  /// The channel that lanes and threads run along, and a block's part of it.
  Expr lane_;
  Expr first_lane_;
  Expr end_lane_;
  int64_t span_ = 1;
  int64_t pitch_ = 1;
  int64_t positions_ = 1;
  /// CUDA: the thread's warp, and its place in that.
  Expr warp_;
  Expr rank_;
  Footprints::Tile tile_;
  const Tensor* sums_ = nullptr;
  const Tensor* stage_ = nullptr;
  Kernel kernel_;
};

}  // namespace

std::vector<Kernel> owned_tile_kernels(const Group& group, Setting& setting) {
  return TileOwner(group, setting).run();
}

}  // namespace detfuse::scheduler

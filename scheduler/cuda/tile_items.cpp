#include "ir/core/rewrite.h"
#include "scheduler/common/tile_sums.h"
#include "scheduler/cuda/cooperation.h"

namespace detfuse::scheduler {

using namespace ir;

namespace {

constexpr int kOwnerWarps = TileSums::kWarps;

class ItemDealer {
 public:
  ItemDealer(TileSums& tile, Setting& setting)
      : tile_(tile),
        scatter_(tile.scatter),
        footprints_(tile.footprints),
        kernel_(tile.kernel),
        setting_(setting),
        context_(setting.context) {}

  /// Each thread takes a range of places, then a place, then a step.
  Statement run() {
    Dealer places(kernel_, setting_);
    const auto [begin, end] = footprints_.places_near(tile_.place);
    Exprs bound{footprints_.level};
    llvm::append_range(bound, scatter_.items);
    const Statements round = dealt_steps(0, bound, [&, begin = begin](const Statements& body) {
      return places.with_piece(places.relay.rebind(
          footprints_.level, {Let{footprints_.place, places.relay.pass(begin) + places.number},
                              footprints_.if_touches(tile_.place, body)}));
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

 private:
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
    for (const Expr loop : tile_.loops_from(depth)) {
      const auto [begin, end] = tile_.steps_of(depth + loops.size());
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
    if (depth > 0) offer = {Branch{tile_.may_land(depth), offer, {}}};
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
      const Expr position = int32(select(tile_.lands(write), tile_.position_of(write),
                                         literal(thread, kOwnerWarps * tile_.share())));
      owners = owners | 1 << position / tile_.share();
      words[values.size() / 4] = words[values.size() / 4] | position << 8 * (values.size() % 4);
      values.push_back(write.value);
    }
    Statements step;
    for (Expr& word : words) {
      const Expr sent = cast(relay.pass(word), DType::Int64);
      word = word_var(context_, DType::Int32);
      step.emplace_back(Let{word, sent});
    }
    values = relay.pass_parts(values, bound, tile_.lane);
    for (size_t i = 0; i < values.size(); ++i) {
      const Expr position = (words[i / 4] >> 8 * (i % 4)) & UINT8_MAX;
      step.push_back(
          tile_.add_if(eq(position & -tile_.share(), tile_.first_position()), position, values[i]));
    }
    step = relay.rebind(bound, step);

    // For each owner, each warp lists those of its threads that have writes for it.
    const Tensor* wanted = setting_.add_local(kernel_, DType::Int32, kernel_.threads());
    const Tensor* lists =
        setting_.add_local(kernel_, DType::UInt8, int64_t{kOwnerWarps} * kernel_.threads());
    const Tensor* lengths =
        setting_.add_local(kernel_, DType::UInt8, int64_t{kOwnerWarps} * kOwnerWarps);
    const auto byte = [](Expr e) { return cast(e, DType::UInt8); };
    const auto entry = [](const Tensor* table, Expr at) {
      return cast(read(table, at), DType::Int64);
    };
    Statements sends = relay.stores;
    sends.emplace_back(Store{wanted, thread, {owners}, {}});
    const Expr owner = context_.axis(tile_.warp[1]);
    const Expr length = context_.axis(tile_.rank[1] + 1);
    const Expr place = context_.axis(tile_.rank[1]);
    const Expr writes = ne((read(wanted, thread) >> int32(owner)) & 1, 0);
    const Expr filled = owner * kOwnerWarps + tile_.warp;
    const Loop file =
        serial_loop(owner, owner[0], owner[1], 1,
                    {Vote{writes, {}, length, place},
                     Branch{writes, {Store{lists, filled * kWarp + place, {byte(thread)}, {}}}, {}},
                     Branch{eq(tile_.rank, 0), {Store{lengths, filled, {byte(length)}, {}}}, {}}});

    const Expr source = context_.axis(tile_.warp[1]);
    const Expr list = tile_.warp * kOwnerWarps + source;
    step.insert(step.begin(), Let{relay.sender, entry(lists, list * kWarp + place)});
    const Loop add = serial_loop(source, source[0], source[1], 1,
                                 {serial_loop(place, place[0], entry(lengths, list), 1, step)});
    return {Store{wanted, thread, {int32(thread[0])}, {}},
            scope(sends),
            file,
            Barrier{},
            tile_.own_lanes({add}),
            Barrier{}};
  }

  const TileSums& tile_;
  const LoopScatter& scatter_;
  const Footprints& footprints_;
  Kernel& kernel_;
  Setting& setting_;
  Context& context_;
};

}  // namespace

Statement serial_items(const TileSums& tile) {
  Statements body;
  for (const LoopScatter::Write& write : tile.scatter.writes)
    body.push_back(tile.add_if(tile.lands(write), tile.position_of(write), write.value));
  for (size_t depth = tile.scatter.loops.size(); depth-- > 0;) {
    const auto [begin, end] = tile.steps_of(depth);
    body = {serial_loop(tile.scatter.loops[depth], begin, end, 1, std::move(body))};
    if (depth > 0) body = {Branch{tile.may_land(depth), std::move(body), {}}};
  }
  const auto [begin, end] = tile.footprints.places_near(tile.place);
  Statement items =
      serial_loop(tile.footprints.place, begin, end, 1,
                  {tile.footprints.if_touches(tile.place, {tile.own_lanes(std::move(body))})});
  for (const Expr var : {tile.footprints.corner, tile.footprints.level})
    items = serial_loop(var, var[0], var[1], 1, {items});
  return items;
}

Statement dealt_items(TileSums& tile, Setting& setting) { return ItemDealer(tile, setting).run(); }

}  // namespace detfuse::scheduler

#include "scheduler/analysis/separable_sum.h"

#include "ir/core/builder.h"
#include "ir/core/rewrite.h"
#include "scheduler/analysis/cost.h"
#include "scheduler/analysis/reductions.h"

namespace detfuse::scheduler {

using namespace ir;

namespace {

/// Shared nodes are visited once for each way to them, so the effort needs a bound.
constexpr int kMaxVisits = 1024;
constexpr size_t kMaxTaps = 16;
/// A longer loop of known length is no window, and needs a compensated sum.
constexpr int64_t kMaxFixedSamples = 64;

struct Factor {
  enum class Kind : uint8_t { Times, Over };
  Expr value;
  Kind kind = Kind::Times;
  bool in_inner_loop = false;
};

/// All that is applied to a part of the sum, from the outside in.
struct Path {
  llvm::SmallVector<Factor, 4> factors;
  Exprs masks;
  bool in_inner_loop = false;
  /// Whether a factor has been applied since the last mask or loop.
  bool scaled = false;
  /// What it ends in.
  Expr element;

  Path with(Expr value, Factor::Kind kind) const {
    Path longer = *this;
    longer.factors.push_back({value, kind, in_inner_loop});
    longer.scaled = true;
    return longer;
  }
};

Expr under_casts(Expr e) { return e.is(Op::Cast) ? under_casts(e[0]) : e; }
bool is_zero(Expr e) { return e.is(Op::Const) && e->imm == 0; }

/// from + part * (to - from)
struct Lerp {
  Expr from, to, part;
};

std::optional<Lerp> lerp_in(Expr e) {
  const auto match = [](Expr from, Expr a, Expr b) -> std::optional<Lerp> {
    if (a.is(Op::Sub) && a[1] == from) std::swap(a, b);
    if (!b.is(Op::Sub) || b[1] != from) return std::nullopt;
    return Lerp{from, b[0], a};
  };
  if (e.is(Op::Fma)) return match(e[2], e[0], e[1]);
  for (size_t side = 0; side < 2 && e.is(Op::Add); ++side) {
    if (!e[side].is(Op::Mul)) continue;
    if (const std::optional<Lerp> lerp = match(e[1 - side], e[side][0], e[side][1])) return lerp;
  }
  return std::nullopt;
}

/// Multiplies out a term that is linear in the Loads which use `channel`. It takes no differences
/// but those of a Lerp: elements that nearly cancel would lose their digits if weighted first.
class Expansion {
 public:
  Expansion(Expr outer, Expr channel) : outer_(outer), channel_(channel) {}

  bool add(Expr e, Path path) {
    if (++visits_ > kMaxVisits) return false;
    if (!e.uses(channel_)) return is_zero(e);
    if (under_casts(e).is(Op::Load)) {
      path.element = e;
      terms.push_back(std::move(path));
      return true;
    }
    if (const std::optional<Lerp> lerp = lerp_in(e))
      return add_product(1 - lerp->part, lerp->from, path) &&
             add_product(lerp->part, lerp->to, path);
    if (e.is(Op::Add)) return add(e[0], path) && add(e[1], path);
    if (e.is(Op::Mul)) return add_product(e[0], e[1], path);
    if (e.is(Op::Fma)) return add(e[2], path) && add_product(e[0], e[1], path);
    if (e.is(Op::Div))
      return !e[1].uses(channel_) && add(e[0], path.with(e[1], Factor::Kind::Over));
    if (std::exchange(path.scaled, false)) exposed.push_back(path);
    if (e.is(Op::Select)) return add_masked(e, std::move(path));
    return e.is(Op::Result) && e[0].is(Op::Reduce) && add_loop(e, std::move(path));
  }

  std::vector<Path> terms;
  /// The ways to masks and loops that a factor is applied to. It meets a 0 if they read nothing.
  std::vector<Path> exposed;
  /// The one loop within the outer; null if there is none.
  Expr inner;

 private:
  bool add_product(Expr a, Expr b, const Path& path) {
    if (a.uses(channel_)) std::swap(a, b);
    return !a.uses(channel_) && add(b, path.with(a, Factor::Kind::Times));
  }

  bool add_masked(Expr select, Path path) {
    const bool first = is_zero(select[2]);
    if (select[0].uses(channel_) || (!first && !is_zero(select[1]))) return false;
    llvm::append_range(path.masks, conjuncts(first ? select[0] : ~select[0]));
    return add(select[first ? 1 : 2], std::move(path));
  }

  bool add_loop(Expr result, Path path) {
    const Expr var = result[0][0];
    const Term term = terms_of(result[0])[result->imm];
    if (path.in_inner_loop || term.combiner != Combiner::Sum) return false;
    // A mask of the outer loop may have been made to empty this one.
    Expr hi = var[1];
    for (; hi.uses(outer_) && hi.is(Op::Select) && hi[2] == var[0]; hi = hi[1])
      llvm::append_range(path.masks, conjuncts(hi[0]));
    if (!inner) inner = var->context->var(var[0], hi);
    if (inner[0] != var[0] || inner[1] != hi || inner.uses(outer_)) return false;
    path.in_inner_loop = true;
    return add(substitute(term.value, var, inner), std::move(path));
  }

  Expr outer_;
  Expr channel_;
  int visits_ = 0;
};

/// Deals the factors and masks of Paths out to the rows and the columns.
class TapSplitter {
 public:
  explicit TapSplitter(const SeparableSum& sum) : sum_(sum) {}

  /// The taps of the rows and of the columns, without their indices. Nothing if a part of the Path
  /// depends on both.
  std::optional<std::array<Tap, 2>> of(const Path& path) {
    taps_.fill({{}, literal(sum_.sum, 1), sum_.sum->context->boolean(true)});
    for (const Factor& factor : path.factors) {
      if (!apply(factor)) return std::nullopt;
    }
    for (const Expr mask : path.masks) {
      if (moves(mask, sum_.rows) && moves(mask, sum_.columns)) return std::nullopt;
      Tap& tap = taps_[moves(mask, sum_.columns) ? kColumns : kRows];
      tap.mask = tap.mask & mask;
    }
    return taps_;
  }

  static bool moves(Expr e, const SampledAxis& axis) {
    return (axis.bin && e.uses(axis.bin)) || (axis.sample && e.uses(axis.sample));
  }

 private:
  static constexpr size_t kRows = 0;
  static constexpr size_t kColumns = 1;

  bool apply(const Factor& factor) {
    const Expr e = factor.value;
    const bool down = moves(e, sum_.rows);
    const bool across = moves(e, sum_.columns);
    if (down && across) return apply_parts(factor);
    Expr& weight = taps_[across || (!down && factor.in_inner_loop) ? kColumns : kRows].weight;
    const Expr value = cast(e, weight->type);
    weight = factor.kind == Factor::Kind::Over ? weight / value : weight * value;
    return true;
  }

  bool apply_parts(const Factor& factor) {
    const Expr e = factor.value;
    const auto part = [&](Expr value, bool inverted = false) {
      const bool over = (factor.kind == Factor::Kind::Over) != inverted;
      return apply({value, over ? Factor::Kind::Over : Factor::Kind::Times, factor.in_inner_loop});
    };
    if (e.is(Op::Cast)) return e[0]->type == DType::Float64 && part(e[0]);
    return (e.is(Op::Mul) || e.is(Op::Div)) && part(e[0]) && part(e[1], e.is(Op::Div));
  }

  const SeparableSum& sum_;
  std::array<Tap, 2> taps_;
};

/// Whether `var` runs over a few samples, or over as many as a real length from data says.
bool runs_over_samples(Expr var) {
  if (const std::optional<Expr> limit = trip_limit(var))
    return (*limit)->range.max <= kMaxFixedSamples;
  return llvm::any_of(nodes_of(var[1]), [](Expr e) {
    return e.is(Op::Cast) && is_integer(e->type) && is_float(e[0]->type) && !e->uniform;
  });
}

/// Finds the two indices that the samples give, and the axes that move each.
bool find_sampled_axes(SeparableSum& found, llvm::ArrayRef<Path> terms, llvm::ArrayRef<Expr> axes) {
  Exprs down, across;
  for (size_t i = 0; i < Access(found.load).indices.size(); ++i) {
    Exprs indices;
    for (const Path& term : terms) indices.push_back(under_casts(term.element)[i]);
    const auto use = [&](Expr var) {
      return var && llvm::any_of(indices, [var](Expr index) { return index.uses(var); });
    };
    const bool is_row = use(found.rows.sample);
    const bool differ = llvm::any_of(indices, [&](Expr index) { return index != indices[0]; });
    if (!is_row && !use(found.columns.sample) && !differ) continue;
    Exprs& taken = is_row ? down : across;
    if (!taken.empty() || use(found.channel) || (is_row && use(found.columns.sample)) ||
        (i == 0 && found.load->tensor->is_list())) {
      return false;
    }
    taken = indices;
    (is_row ? found.rows : found.columns).dimension = i;
  }
  for (const Expr axis : axes) {
    const auto uses_axis = [axis](Expr index) { return index.uses(axis); };
    const bool moves_rows = llvm::any_of(down, uses_axis);
    if (moves_rows != llvm::any_of(across, uses_axis))
      (moves_rows ? found.rows : found.columns).bin = axis;
  }
  return !across.empty() && llvm::any_of(nodes_of(down), [](Expr e) { return e.is(Op::Load); });
}

/// Whether the terms pair each tap of the rows with each tap of the columns, once.
bool find_taps(SeparableSum& found, llvm::ArrayRef<Path> terms) {
  llvm::DenseSet<std::pair<int, int>> pairs;
  for (const Path& term : terms) {
    const std::optional<std::array<Tap, 2>> taps = TapSplitter(found).of(term);
    if (!taps) return false;
    const auto number = [&](SampledAxis& axis, Tap tap) {
      tap.index = under_casts(term.element)[axis.dimension];
      if (!llvm::is_contained(axis.taps, tap)) axis.taps.push_back(tap);
      return static_cast<int>(llvm::find(axis.taps, tap) - axis.taps.begin());
    };
    if (!pairs.insert({number(found.rows, (*taps)[0]), number(found.columns, (*taps)[1])}).second)
      return false;
  }
  const size_t rows = found.rows.taps.size();
  const size_t columns = found.columns.taps.size();
  return pairs.size() == rows * columns && pairs.size() > 1 && std::max(rows, columns) <= kMaxTaps;
}

/// Sets `unread`. It fails if that would depend on the columns.
bool find_unread(SeparableSum& found, llvm::ArrayRef<Path> exposed) {
  const Expr zero = literal(found.sum, 0);
  Exprs parts;
  for (const Path& path : exposed) {
    const std::optional<std::array<Tap, 2>> taps = TapSplitter(found).of(path);
    if (!taps || path.in_inner_loop) return false;
    const auto& [row, column] = *taps;
    if (!column.weight.is(Op::Const) || !column.mask.equals(1)) return false;
    const Expr part = select(row.mask, row.weight * zero, zero);
    if (!is_zero(part) && !llvm::is_contained(parts, part)) parts.push_back(part);
  }
  if (!parts.empty()) found.unread = as_tree(Op::Add, {parts.begin(), parts.end()});
  return true;
}

std::optional<SeparableSum> separate(Expr loop, Expr channel, llvm::ArrayRef<Expr> axes) {
  Expansion expansion(loop[0], channel);
  if (!expansion.add(loop[1], {}) || expansion.terms.empty()) return std::nullopt;
  SeparableSum found{.sum = reduce(Combiner::Sum, loop[0], loop[1]),
                     .rows = {.sample = loop[0]},
                     .columns = {.sample = expansion.inner},
                     .channel = channel,
                     .load = under_casts(expansion.terms[0].element),
                     .element = expansion.terms[0].element};
  for (const Expr var : {loop[0], expansion.inner}) {
    if (var && (var.uses(channel) || !runs_over_samples(var))) return std::nullopt;
  }
  for (const Path& term : expansion.terms) {
    const Expr load = under_casts(term.element);
    if (load->tensor != found.load->tensor || !Access(load).mask.equals(1) ||
        term.element != cast(load, found.sum->type) ||
        term.in_inner_loop != static_cast<bool>(expansion.inner)) {
      return std::nullopt;
    }
  }
  if (!find_sampled_axes(found, expansion.terms, axes) ||
      TapSplitter::moves(loop[0], found.columns) ||
      (expansion.inner && TapSplitter::moves(expansion.inner, found.rows)) ||
      !find_taps(found, expansion.terms) || !find_unread(found, expansion.exposed)) {
    return std::nullopt;
  }
  return found;
}

}  // namespace

std::optional<SeparableSum> find_separable_sum(llvm::ArrayRef<Expr> values,
                                               llvm::ArrayRef<Expr> axes) {
  const Exprs loops = outer_reductions(values, axes);
  for (const Expr channel : llvm::reverse(axes)) {
    const auto over_channels = [channel](Expr loop) { return loop.uses(channel); };
    if (llvm::count_if(loops, over_channels) != 1) continue;
    const Expr loop = *llvm::find_if(loops, over_channels);
    if (loop->operands.size() != 2 || !sums_floats(loop)) continue;
    if (std::optional<SeparableSum> found = separate(loop, channel, axes)) return found;
  }
  return std::nullopt;
}

}  // namespace detfuse::scheduler

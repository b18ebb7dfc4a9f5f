#include "scheduler/common/split.h"

#include <bit>

#include "ir/core/rewrite.h"
#include "scheduler/analysis/cost.h"
#include "scheduler/analysis/reductions.h"
#include "scheduler/fusion/row_fusion.h"
#include "scheduler/kernel/long_sums.h"
#include "scheduler/passes/simplify_reductions.h"

namespace detfuse::scheduler {

using namespace ir;

namespace {

/// A float sum that is shared out is also split into parts of about this length, which a CUDA
/// block has 1024 accumulators for.
constexpr int64_t kAccuratePart = kAccurateTerms * 1024;
constexpr int64_t kMaxParts = 2048;
/// A term counts as one for each time that it has this price, but as no more than so many.
constexpr double kUsualTermCost = 12;
constexpr uint64_t kMostWeight = 16;
constexpr int kMostCallsInChain = 3;

struct Split {
  /// For each reduction, the group that reduces each part of its range.
  std::vector<Group> partials;
  /// The group, with each of those reductions running over its parts.
  Group total;
  /// Uniform: whether some reduction has more than one part.
  Expr pays;
};

/// Whether each term is mostly one chain of a maths function's instructions, each of which waits
/// for the one before. The answer decides the order of sums, so it does not depend on layouts.
bool is_long_chain(const Group& partial) {
  const std::vector<Expr> nodes = nodes_of(partial.values);
  const Exprs loops = outer_reductions(partial.values, partial.axes);
  const auto is_gather = [&](Expr e) {
    return e.is(Op::Load) && !loops.empty() && !Layouts().step(e, loops[0][0]);
  };
  const auto calls = llvm::count_if(nodes, [](Expr e) { return e.is(Op::Math); });
  return calls > 0 && calls <= kMostCallsInChain && llvm::none_of(nodes, is_gather);
}

class Splitter {
 public:
  Splitter(const Group& group, bool rows, const SplitLimits& limits)
      : group_(group), context_(group.context()), rows_(rows), limits_(limits) {}

  std::optional<Split> run() {
    split_.pays = context_.boolean(false);
    Rewriter totals(context_);
    for (const Expr loop : outer_reductions(group_.values, group_.axes)) {
      const Expr length = trip_limit(loop[0]).value_or(context_.integer(0));
      if (length->range.max < 2 * least_terms(loop)) continue;
      const Exprs old_results = reduce(loop[0], terms_of(loop));
      const Exprs results = split(totals.rebuild(loop), max(length, 1));
      for (size_t i = 0; i < results.size(); ++i) totals.replace(old_results[i], results[i]);
    }
    if (split_.partials.empty()) return std::nullopt;
    split_.total = group_;
    split_.total.values = totals(group_.values);
    split_.total.tiles.clear();
    return std::move(split_);
  }

 private:
  int64_t least_terms(Expr loop) const {
    if (has_long_terms(loop)) return limits_.long_terms;
    if (!loop->vars.empty()) return limits_.terms;
    // A lone result has no other work to share the device with, so its parts go by their price.
    const double cost = nominal_cost(loop->operands.drop_front(), loop[0]);
    const auto weight = std::bit_floor(static_cast<uint64_t>(cost / kUsualTermCost));
    return limits_.terms / static_cast<int64_t>(std::clamp<uint64_t>(weight, 1, kMostWeight));
  }

  Expr part_length(Expr loop, Expr length, Expr results) const {
    Expr parts = min(limits_.results / max(results, 1), length / least_terms(loop));
    if (rows_ && sums_floats(loop)) parts = max(parts, length / kAccuratePart);
    return max(1, ceil_div(ceil_div(length, max(min(parts, kMaxParts), 1)), 16)) * 16;
  }

  Exprs split(Expr loop, Expr length) {
    Group partial;
    partial.stages = group_.stages;
    partial.reason = "a long reduction is split into parts";
    partial.axes = used_by(loop, group_.axes);
    partial.indices = partial.axes;
    const Expr width = part_length(loop, length, count_of(context_, partial.axes));
    const Expr part = context_.axis(ceil_div(length, width));
    partial.indices.push_back(part);
    partial.axes.insert(rows_ ? partial.axes.end() : partial.axes.begin(), part);
    split_.pays = split_.pays | gt(part[1], 1);

    const Expr start = loop[0][0] + part * width;
    const Expr step = context_.axis(min(width, loop[0][1] - start));
    const Expr other_part = context_.axis(part[1]);
    const Exprs shape = shape_of(partial.indices);
    const auto stored = [&](Expr value, Expr which) {
      const size_t at = llvm::find(partial.values, value) - partial.values.begin();
      if (at == partial.values.size()) {
        partial.values.push_back(value);
        partial.outputs.push_back(context_.buffer("parts", value->type, shape));
      }
      Exprs indices = partial.indices;
      indices.back() = which;
      return load(context_, partial.outputs[at], indices);
    };

    // An Arg term leaves both its best value and where that is.
    Exprs results;
    for (const Term& term : terms_of(loop)) {
      const Expr value = substitute(term.value, loop[0], start + step);
      if (!is_arg(term.combiner)) {
        results.push_back(reduce(term.combiner, other_part,
                                 stored(reduce(term.combiner, step, value), other_part)));
        continue;
      }
      const Combiner extreme = term.combiner == Combiner::ArgMin ? Combiner::Min : Combiner::Max;
      const Expr best =
          reduce(term.combiner, other_part, stored(reduce(extreme, step, value), other_part));
      results.push_back(stored(start + reduce(term.combiner, step, value), best));
    }
    partial.values = simplify_reductions(partial.values);
    split_.partials.push_back(std::move(partial));
    return simplify_reductions(results);
  }

  const Group& group_;
  Context& context_;
  bool rows_;
  SplitLimits limits_;
  Split split_;
};

}  // namespace

Outcome split_reductions(const Request& request, const SplitLimits& for_rows,
                         const SplitLimits& for_elementwise) {
  Setting& setting = request.setting;
  const Backend& backend = setting.backend;
  const bool by_rows = reduces_rows(request.group, setting.layouts);
  const SplitLimits& limits = by_rows ? for_rows : for_elementwise;
  const std::optional<Split> split = Splitter(request.group, by_rows, limits).run();
  if (!split) return request.decline("no reduction can be long enough for two parts");

  return request.accept_if(
      split->pays, "the reductions are short, or have enough results to fill the device",
      [&](Expr) {
        std::vector<Kernel> kernels;
        for (const Group& partial : split->partials) {
          for (const Tensor* parts : partial.outputs) {
            Layout layout = Layout::row_major(parts->rank());
            if (size_of(parts->type) == 4) layout.padding = limits.padding;
            setting.layouts.set(parts, layout);
          }
          kernels.push_back(
              (by_rows ? backend.rows_kernel : backend.elementwise_kernel)(partial, setting));
          if (by_rows && is_long_chain(partial)) kernels.back().spread.lanes *= limits.registers;
          // A call with fewer results has more parts, but never more than `limits.results` in all.
          setting.slack_bytes += limits.results * 8 * std::ssize(partial.outputs);
        }
        kernels.push_back(backend.rows_kernel(split->total, setting));
        return kernels;
      });
}

}  // namespace detfuse::scheduler

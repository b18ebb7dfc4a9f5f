#include "scheduler/cpu/segments.h"

#include <llvm/ADT/SetVector.h>

#include "ir/core/rewrite.h"
#include "scheduler/analysis/cost.h"
#include "scheduler/analysis/seams.h"
#include "scheduler/cpu/schedules.h"

namespace detfuse::scheduler::cpu {

using namespace ir;

namespace {

constexpr size_t kMaxSeams = 16;
/// A row that is sure to fit in one register is not worth cutting up.
constexpr int64_t kLeastWidth = 17;
constexpr int64_t kMaxFields = 12;
/// Prices of code: that of a loop itself, and the most that all copies of a loop may add.
constexpr double kLoopCode = 4;
constexpr double kMostAddedCode = 96;
/// A choice gets a branch if one way then saves this much on each element.
constexpr double kLeastSaving = 2;

/// Whether one tensor is read at neighbouring places, each with a test of its own.
bool is_stencil(llvm::ArrayRef<Expr> nodes, Expr x) {
  llvm::DenseMap<Expr, int64_t> shifts;
  return llvm::any_of(nodes, [&](Expr e) {
    if (!e.is(Op::Read) || !Access(e).mask.uses(x)) return false;
    const Polynomial offset = address_polynomial(offset_of(e));
    const int64_t shift = offset.constant_term();
    const Expr stem = read(e->tensor, (offset - Polynomial(shift)).to_expr(*x->context));
    const int64_t first = shifts.try_emplace(stem, shift).first->second;
    return first != shift && first - shift <= kLeastWidth && shift - first <= kLeastWidth;
  });
}

Exprs sorted(llvm::ArrayRef<Expr> numbers) {
  Exprs result;
  for (Expr number : numbers) {
    for (Expr& earlier : result) number = max(std::exchange(earlier, min(earlier, number)), number);
    result.push_back(number);
  }
  return result;
}

/// The condition by which `e` picks one of two values, if it does.
Expr choice_of(Expr e) {
  return e.is(Op::Select) ? e[0] : e.is(Op::Read) ? Access(e).mask : Expr();
}

/// Gives each way of a nest's choices a loop of its own, as far as the code stays small.
class Brancher {
 public:
  Brancher(Expr begin, Expr end, RowLoop row_loop)
      : begin_(begin), end_(end), row_loop_(row_loop) {}

  Statement build(const LoopNest& nest) {
    const Expr x = nest.axes.back();
    const double whole = code_of(nest);
    const std::vector<Expr> nodes = nodes_of(nest.values());
    llvm::DenseSet<Expr> tried;
    for (const Expr e : llvm::reverse(nodes)) {
      const Expr condition = e.uses(x) ? choice_of(e) : Expr();
      if (!condition || !is_of_row(condition, nest) || !tried.insert(condition).second) continue;
      const LoopNest then = assuming(nest, condition, true);
      const LoopNest otherwise = assuming(nest, condition, false);
      const auto [least, most] = std::minmax({code_of(then), code_of(otherwise)});
      const double added = least + most + kLoopCode - whole;
      if (whole - least < kLeastSaving || added > spare_code_) continue;
      spare_code_ -= added;
      Statement first = build(then);
      return Branch{condition, {std::move(first)}, {build(otherwise)}};
    }
    if (!costliest_ || whole > code_of(*costliest_)) costliest_ = nest;
    return row_loop_(nest, begin_, end_);
  }

  const LoopNest& costliest() const { return *costliest_; }

 private:
  /// Whether `condition` is known before a segment of a row starts, from its place alone.
  bool is_of_row(Expr condition, const LoopNest& nest) const {
    const auto is_known = [&](Expr var) {
      return var == begin_ || llvm::is_contained(llvm::ArrayRef<Expr>(nest.axes).drop_back(), var);
    };
    return !condition->uniform && llvm::all_of(condition->vars, is_known) &&
           llvm::none_of(nodes_of(condition), [](Expr e) { return e.is(Op::Read); });
  }

  /// A load counts twice if it is not of a run, or if few CPUs can mask its small elements.
  static double code_of(const LoopNest& nest) {
    double code = 0;
    for (const Expr e : nodes_of(nest.values())) {
      if (!e.uses(nest.axes.back()) || (e->type == DType::Int64 && e->bounded())) continue;
      const bool is_slow = e.is(Op::Read) && (step_of(offset_of(e), nest.axes.back()) != 1 ||
                                              (size_of(e->type) < 4 && !Access(e).mask.equals(1)));
      code += weight_of(e) + (is_slow ? 1 : 0);
    }
    return code;
  }

  /// What does not move along the row may leave the branch, so it keeps its own tests.
  static LoopNest assuming(LoopNest nest, Expr condition, bool holds) {
    const Expr x = nest.axes.back();
    Rewriter tests(*x->context, [](Expr e, Rewriter&) { return e.is(Op::Var) ? e : Expr(); });
    for (const Expr test : holds ? conjuncts(condition) : Exprs{condition}) {
      tests.replace(test, literal(test, holds));
      tests.replace(~test, literal(test, !holds));
    }
    Rewriter rewrite(*x->context, [&](Expr e, Rewriter& self) {
      if (e.is(Op::Read) && e.uses(x) && !self(offset_of(e)).uses(x)) {
        Exprs operands(e->operands.begin(), e->operands.end());
        const Expr fill = std::exchange(operands.back(), literal(e, 0));
        return select(self(Access(e).mask),
                      x->context->make(Op::Read, e->type, operands, 0, e->tensor), self(fill));
      }
      if (e.uses(x) && !e.is(Op::Var)) return Expr();
      const auto is_read = [](Expr part) { return part.is(Op::Read); };
      return e->type == DType::Bool && llvm::none_of(nodes_of(e), is_read) ? tests(e) : e;
    });
    nest.set_values(rewrite(nest.values()));
    return nest;
  }

  Expr begin_;
  Expr end_;
  RowLoop row_loop_;
  double spare_code_ = kMostAddedCode;
  std::optional<LoopNest> costliest_;
};

}  // namespace

std::optional<Kernel> segmented_kernel(const Group& group, const LoopNest& nest, int64_t max_width,
                                       RowLoop row_loop) {
  Context& context = group.context();
  const Expr x = nest.axes.back();
  const std::vector<Expr> nodes = nodes_of(nest.values());
  const Expr start = context.axis(x[1]);
  Rewriter at_start(context);
  llvm::SetVector<Expr> seams;
  for (const Expr e : nodes) {
    if (e.is(Op::Var) && e != x && e.uses(x)) return std::nullopt;
    const std::optional<Seam> seam = seam_of(e, x);
    if (!seam) continue;
    seams.insert(seam->at);
    at_start.replace(e, substitute(e, x, start));
  }
  if (seams.size() > kMaxSeams || x[1]->range.max < kLeastWidth || is_stencil(nodes, x))
    return std::nullopt;

  Exprs edges = sorted(seams.getArrayRef());
  edges.insert(edges.begin(), x[0]);
  edges.push_back(x[1]);
  const Expr segment = context.axis(context.integer(std::ssize(edges) - 1));
  const Expr stop = context.axis(x[1] + 1);
  LoopNest within = nest;
  within.set_values(at_start(nest.values()));
  Brancher brancher(start, stop, row_loop);
  const Statement row = brancher.build(within);
  if (seams.empty() && !std::holds_alternative<Branch>(row)) return std::nullopt;

  Expr lo, hi;
  Kernel kernel = patch_kernel(group, brancher.costliest(), max_width, [&](Expr begin, Expr end) {
    lo = max(begin, pick(segment, llvm::ArrayRef<Expr>(edges).drop_back()));
    hi = min(end, pick(segment, llvm::ArrayRef<Expr>(edges).drop_front()));
    return Statements{row};
  });
  Statement& rows = kernel.body.back();
  const Branch occupied{lt(lo, hi), {Let{start, lo}, Let{stop, hi}, rows}, {}};
  rows = serial_loop(segment, segment[0], segment[1], 1, {occupied});
  kernel.description = "elementwise, with a loop for each source of a row";
  return kernel;
}

void unroll_fields(LoopNest& nest) {
  const Expr x = nest.axes.back();
  const Exprs values = nest.values();
  const auto is_seam = [x](Expr e) { return seam_of(e, x).has_value(); };
  if (nest.axes.size() > 1 && x[1].is(Op::Const) && x[1]->imm <= kMaxFields &&
      llvm::none_of(values, [](Expr e) { return e->has_loop; }) &&
      llvm::any_of(nodes_of(values), is_seam))
    nest.unroll_if_small(nest.axes.size() - 1);
}

}  // namespace detfuse::scheduler::cpu

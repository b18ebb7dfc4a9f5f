#include "scheduler/fusion/loop_scatter.h"

#include "ir/core/builder.h"
#include "ir/core/rewrite.h"

namespace detfuse::scheduler {

using namespace ir;

namespace {

/// Enough for the taps of a bicubic sample.
constexpr int64_t kMaxWrites = 16;
/// A larger family would say little about where each of its items writes.
constexpr int64_t kMaxFamilySize = 1024;

/// The conjuncts of `mask` that `other` lacks.
Exprs own_tests(Expr mask, Expr other) {
  Exprs tests = conjuncts(mask);
  llvm::erase_if(tests,
                 [theirs = conjuncts(other)](Expr e) { return llvm::is_contained(theirs, e); });
  return tests;
}

}  // namespace

bool share_items(const Tensor& a, const Tensor& b) {
  if (a.kind != Tensor::Kind::Scatter || b.kind != Tensor::Kind::Scatter) return false;
  const ScatterParts x(a);
  const ScatterParts y(b);
  if (x.loops.empty() || x.loops != y.loops || a.axes != b.axes || x.value != y.value ||
      x.indices != y.indices) {
    return false;
  }
  const Exprs ours = own_tests(x.mask, y.mask);
  const Exprs theirs = own_tests(y.mask, x.mask);
  const auto picks = [&](const Exprs& tests) {
    return tests.size() == 1 && tests[0].is(Op::Eq) && tests[0][1].is(Op::Const) &&
           is_integer(tests[0][1]->type) && !uses_any(tests[0], x.loops);
  };
  return picks(ours) && picks(theirs) && ours[0][0] == theirs[0][0];
}

LoopScatter::LoopScatter(const Group& group) {
  Context& context = group.context();
  const size_t rank = group.stage->rank();
  const size_t operands = group.stage->operands.size();
  const auto parts_of = [&](size_t output) {
    return ScatterParts(llvm::ArrayRef<Expr>(group.values).slice(output * operands, operands),
                        rank);
  };
  const ScatterParts parts = parts_of(0);
  loops.assign(parts.loops.begin(), parts.loops.end());
  Expr by_step = context.boolean(true);
  for (size_t output = 0; output < group.outputs.size(); ++output) {
    Expr by_item = context.boolean(true);
    for (const Expr test : conjuncts(parts_of(output).mask)) {
      if (!uses_any(test, loops)) {
        by_item = by_item & test;
      } else if (output == 0) {
        by_step = by_step & test;
      }
    }
    goes_to.push_back(by_item);
  }

  writes.push_back({parts.value, by_step, {parts.indices.begin(), parts.indices.end()}});
  if (const Expr last = loops.back();
      last[0].equals(0) && last[1].is(Op::Const) && last[1]->range.within({1, kMaxWrites})) {
    const Write whole = writes.pop_back_val();
    for (int64_t i = 0; i < last[1]->imm; ++i) {
      const auto at = [&](auto e) { return substitute(e, last, context.integer(i)); };
      writes.push_back({at(whole.value), at(whole.mask), at(llvm::ArrayRef<Expr>(whole.indices))});
    }
    loops.pop_back();
  }

  Exprs addressing(group.values.begin() + 1, group.values.begin() + operands);
  addressing.append(goes_to.begin(), goes_to.end());
  Exprs passing;
  for (size_t axis = 0; axis < rank; ++axis) {
    const Expr index = parts.indices[axis];
    if (llvm::is_contained(group.axes, index) &&
        llvm::count_if(addressing, [index](Expr e) { return e.uses(index); }) == 1) {
      channels.push_back(axis);
      passing.push_back(index);
    } else {
      (uses_any(index, parts.loops) ? moving : fixed).push_back(axis);
    }
  }

  Exprs placing = goes_to;
  for (const size_t axis : fixed) placing.push_back(parts.indices[axis]);
  for (const Expr axis : llvm::reverse(group.axes)) {
    if (llvm::is_contained(passing, axis)) continue;
    if (!axis[1].is(Op::Const) || !axis[1]->range.within({1, kMaxFamilySize / family_size}) ||
        llvm::any_of(placing, [axis](Expr e) { return e.uses(axis); })) {
      break;
    }
    family_size *= axis[1]->imm;
  }

  for (llvm::ArrayRef<Expr> rest = group.axes; !rest.empty();) {
    const auto run = rest.take_until([&](Expr axis) { return llvm::is_contained(passing, axis); });
    axes.push_back(run.size() > 1 ? context.axis(product(context, shape_of(run))) : rest[0]);
    if (!run.empty()) items.push_back(axes.back());
    if (run.size() > 1) {
      const Exprs values = unravel(axes.back(), shape_of(run));
      transform([&](llvm::ArrayRef<Expr> all) { return substitute(all, run, values); });
    }
    rest = rest.drop_front(std::max<size_t>(run.size(), 1));
  }
}

void LoopScatter::transform(llvm::function_ref<Exprs(llvm::ArrayRef<Expr>)> rewrite) {
  llvm::SmallVector<Expr*> places;
  for (Exprs* exprs : {&loops, &goes_to}) {
    for (Expr& e : *exprs) places.push_back(&e);
  }
  for (Write& write : writes) {
    places.append({&write.value, &write.mask});
    for (Expr& index : write.indices) places.push_back(&index);
  }
  Exprs all;
  for (const Expr* place : places) all.push_back(*place);
  all = rewrite(all);
  for (size_t i = 0; i < places.size(); ++i) *places[i] = all[i];
}

}  // namespace detfuse::scheduler

#include "ir/autodiff/writes.h"

#include "ir/core/builder.h"
#include "ir/core/rewrite.h"
#include "ir/core/surrogate.h"

namespace detfuse::ir {
namespace {

/// How far a tap may lie from its sample's position.
constexpr int64_t kMaxReach = 4;

/// `index` without its clamps to an axis of `size`, and without small constants that it adds.
Expr position_of(Expr index, Expr size) {
  const auto is_end = [size](Expr e) { return e.equals(0) || e == size - 1; };
  while (true) {
    const bool clamps = index.is(Op::Min) || index.is(Op::Max);
    if (clamps && is_end(index[0])) {
      index = index[1];
    } else if ((clamps && is_end(index[1])) || (index.is(Op::Add) && index[1].is(Op::Const) &&
                                                index[1]->range.within({-kMaxReach, kMaxReach}))) {
      index = index[0];
    } else {
      return index;
    }
  }
}

}  // namespace

void Writes::replace(llvm::ArrayRef<Expr> vars, llvm::ArrayRef<Expr> values) {
  Exprs all{adjoint.mask, adjoint.value};
  llvm::append_range(all, indices);
  llvm::append_range(all, loops);
  all = substitute(all, vars, values);
  const ScatterParts parts(all, indices.size());
  adjoint = {all[0], all[1]};
  indices.assign(parts.indices.begin(), parts.indices.end());
  loops.assign(parts.loops.begin(), parts.loops.end());
}

bool Writes::passes(Expr var) const {
  const auto uses = [var](Expr e) { return e.uses(var); };
  return llvm::is_contained(indices, var) && llvm::count_if(indices, uses) == 1 &&
         llvm::none_of(loops, [&](Expr loop) { return loop != var && uses(loop); });
}

bool Writes::steers(Expr var) const {
  const auto uses = [var](Expr e) { return e != var && e.uses(var); };
  return llvm::is_contained(indices, var) || llvm::any_of(indices, uses) ||
         llvm::any_of(loops, uses);
}

Writes joined(llvm::ArrayRef<Writes> alike) {
  Writes all = alike[0];
  if (alike.size() == 1) return all;
  Context& context = *all.adjoint.value->context;
  const Expr read = context.axis(context.integer(std::ssize(alike)));
  const auto picked = [&](auto part) {
    Exprs options;
    for (const Writes& w : alike) options.push_back(part(w));
    return pick(read, options);
  };
  all.adjoint = {picked([](const Writes& w) { return w.adjoint.mask; }),
                 picked([](const Writes& w) { return w.adjoint.value; })};
  for (size_t axis = 0; axis < all.indices.size(); ++axis)
    all.indices[axis] = picked([axis](const Writes& w) { return w.indices[axis]; });
  all.loops.push_back(read);
  return all;
}

bool are_taps(const Writes& a, const Writes& b, llvm::ArrayRef<Expr> shape) {
  int differing = 0;
  for (const auto [ours, theirs, size] : llvm::zip(a.indices, b.indices, shape)) {
    if (ours == theirs) continue;
    const Expr position = position_of(ours, size);
    const auto is_real = [](Expr e) { return is_float(e->type) && !e->uniform; };
    if (position != position_of(theirs, size) || llvm::none_of(nodes_of(position), is_real))
      return false;
    ++differing;
  }
  return differing == 1 && a.loops.empty() && b.loops.empty();
}

Expr channel_times_weight(const Writes& w) {
  Exprs channels = w.axes;
  llvm::erase_if(channels, [&](Expr axis) { return !w.passes(axis); });
  const auto varies = [&](Expr e) { return uses_any(e, channels); };
  Exprs factors;
  Rewriter without_factor(*w.adjoint.value->context, [&](Expr e, Rewriter&) {
    if (!varies(e)) return e;
    const bool scales = e.is(Op::Neg) || (e.is(Op::Mul) && varies(e[0]) != varies(e[1])) ||
                        (e.is(Op::Div) && !varies(e[1]));
    const bool picks = e.is(Op::Select) && !has_surrogate(*e.get()) && !varies(e[0]) &&
                       varies(e[1]) && varies(e[2]);
    if (scales || picks) return Expr();
    factors.push_back(e);
    return literal(e, 1);
  });
  const Expr weight = without_factor(w.adjoint.value);
  return factors.size() == 1 && !uses_any(factors[0], w.loops) ? factors[0] * weight
                                                               : w.adjoint.value;
}

}  // namespace detfuse::ir

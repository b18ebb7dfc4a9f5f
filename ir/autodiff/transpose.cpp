#include "ir/autodiff/transpose.h"

#include <llvm/ADT/MapVector.h>

#include "ir/analysis/search.h"
#include "ir/autodiff/inversion.h"
#include "ir/autodiff/writes.h"
#include "ir/core/builder.h"
#include "ir/core/magnitude.h"
#include "ir/core/rewrite.h"

namespace detfuse::ir {
namespace {

/// The Loads in `exprs` that differ from step to step, by rising id.
Exprs data_in(llvm::ArrayRef<Expr> exprs) {
  Exprs loads;
  for (const Expr e : nodes_of(exprs)) {
    if (e.is(Op::Load) && !e->vars.empty()) loads.push_back(e);
  }
  llvm::sort(loads, [](Expr a, Expr b) { return a->id < b->id; });
  return loads;
}

/// A uniform bound on the steps that `items` runs of `loop` take together.
Expr most_steps(Expr loop, Expr items) {
  const Expr above = max(loop[1], 0);
  const Expr below = min(loop[0], 0);
  if (!above->bounded() || !below->bounded()) return literal(items, INT32_MAX);
  Magnitudes magnitudes;
  const Expr most = (magnitudes.of(above) + magnitudes.of(below)) * cast(items, DType::Float64);
  return max(cast(min(most, INT32_MAX), DType::Int64), 0);
}

/// Each of `all` goes with the first that it is `alike`.
std::vector<llvm::SmallVector<Writes, 1>> classes_of(
    llvm::ArrayRef<Writes> all, llvm::function_ref<bool(const Writes&, const Writes&)> alike) {
  std::vector<llvm::SmallVector<Writes, 1>> classes;
  for (const Writes& w : all) {
    const auto found = llvm::find_if(classes, [&](const auto& some) { return alike(some[0], w); });
    (found == classes.end() ? classes.emplace_back() : *found).push_back(w);
  }
  return classes;
}

class Transposer {
 public:
  Transposer(Program& program, const std::string& name, llvm::ArrayRef<Expr> axes)
      : program_(program),
        context_(*program.context),
        name_(name),
        axes_(axes.begin(), axes.end()),
        prepare_(context_, [this](Expr e, Rewriter& self) { return prepared(e, self); }) {
    for (const Expr axis : axes) prepare_.replace(axis, axis);
  }

  llvm::SmallVector<Contribution> run(llvm::ArrayRef<LoadAdjoint> reads,
                                      llvm::function_ref<bool(const Tensor*)> wanted) {
    llvm::MapVector<const Tensor*, llvm::SmallVector<Writes, 1>> by_source;
    for (const LoadAdjoint& read : reads) {
      by_source[read.load->tensor].push_back(
          {axes_,
           prepare_(read.loops),
           {prepare_(read.adjoint.mask), prepare_(read.adjoint.value)},
           prepare_(Access(read.load).indices)});
    }
    for (const auto& [source, writes] : by_source) {
      if (source->items.empty()) {
        turn(source, writes);
      } else {
        for (const Writes& alike : merged(writes)) scatter_to_items(source, alike, wanted);
      }
    }
    return std::move(contributions_);
  }

 private:
  /// Has indices show what a formula such as `arange` gives. A loop that runs once for each element
  /// of the stage becomes a Map, or every step of a gather would run it again.
  Expr prepared(Expr e, Rewriter& self) {
    if (e->uniform) return e;
    if (e.is(Op::Load) && is_integer(e->type) && Access(e).mask.equals(1) && e->tensor->body) {
      const Expr formula = formula_of(e->tensor);
      if (formula) return substitute(formula, e->tensor->axes, self(Access(e).indices));
    }
    if (!e.is(Op::Result) ||
        !llvm::all_of(e->vars, [this](Expr var) { return llvm::is_contained(axes_, var); })) {
      return {};
    }
    const Exprs at = used_by(e, axes_);
    return load(context_, map(at, e), at);
  }

  /// The body of an integer Map that reads no data, itself or through others; else null.
  Expr formula_of(const Tensor* tensor, int depth = 0) {
    constexpr int kMaxChain = 32;
    if (const auto known = formulas_.find(tensor); known != formulas_.end()) return known->second;
    bool pure = tensor->body && !tensor->body->has_loop && depth < kMaxChain;
    Rewriter expand(context_, [&](Expr e, Rewriter& self) {
      if (!e.is(Op::Load)) return Expr();
      const Expr inner =
          pure && Access(e).mask.equals(1) ? formula_of(e->tensor, depth + 1) : Expr();
      pure = bool(inner);
      return pure ? substitute(inner, e->tensor->axes, self(Access(e).indices)) : e;
    });
    const Expr body = pure ? expand(tensor->body) : Expr();
    return formulas_[tensor] = pure ? body : Expr();
  }

  /// A Map with axes of its own, in place of `at`.
  const Tensor* map(llvm::ArrayRef<Expr> at, Expr body) const {
    const Exprs axes = new_axes(shape_of(at));
    return context_.map(name_, axes, substitute(body, at, axes));
  }

  void turn(const Tensor* target, llvm::ArrayRef<Writes> all) {
    const Exprs elements = new_axes(target->shape);
    Inverter inverter(name_, elements);
    std::vector<Expr> gathers;
    llvm::SmallVector<Writes, 1> unsolved;
    const auto solve = [&](const Writes& w) {
      const Expr sum = inverter.gather(w.axes, w.loops, w.indices, w.adjoint);
      if (sum) gathers.push_back(sum);
      return bool(sum);
    };
    const auto of_one_sample = [&](const Writes& a, const Writes& b) {
      return are_taps(a, b, target->shape);
    };
    // The taps of a sample share one search for their readers, and one loop over those.
    for (const auto& taps : classes_of(all, of_one_sample)) {
      if (taps.size() > 1 && solve(joined(taps))) continue;
      llvm::copy_if(taps, std::back_inserter(unsolved), std::not_fn(solve));
    }
    if (!gathers.empty()) {
      contributions_.push_back({target, context_.map(name_, elements, as_tree(Op::Add, gathers))});
    }
    for (const Writes& alike : merged(unsolved)) scatter(target, alike, alike.adjoint.mask);
  }

  /// Joins the reads of one loop whose indices come from the same data, such as the corners of a
  /// bilinear sample, by one more loop that picks among them. Each is then ready to scatter.
  llvm::SmallVector<Writes, 1> merged(llvm::ArrayRef<Writes> all) {
    llvm::SmallVector<Writes, 1> result;
    const auto share_data = [](const Writes& a, const Writes& b) {
      return a.loops == b.loops && data_in(a.indices) == data_in(b.indices);
    };
    for (const auto& alike : classes_of(all, share_data))
      result.push_back(arranged(joined(alike), alike.size() > 1));
    return result;
  }

  /// Keeps as loops only those along which an index moves by arithmetic, so that what an item
  /// writes lies close together. The last loop picks among reads if `has_reads`.
  Writes arranged(Writes w, bool has_reads) {
    for (Exprs* vars : {&w.loops, &w.axes}) {
      for (size_t i = vars->size(); i-- > 0;) {
        const Expr var = (*vars)[i];
        if (w.steers(var)) continue;
        vars->erase(vars->begin() + i);
        if (var[0].equals(0) && var[1].equals(1)) {
          w.replace(var, var[0]);
        } else {
          w.adjoint = {context_.boolean(true), summed(var, w.adjoint)};
        }
      }
    }
    const auto jumps = [&](Expr loop) {
      return llvm::any_of(data_in(w.indices), [loop](Expr e) { return e.uses(loop); });
    };
    while (llvm::any_of(w.loops, jumps) || (has_reads && w.loops.size() == 1)) make_axis(w, 0);
    for (size_t i = w.loops.size(); i-- > 0;) {
      if (w.passes(w.loops[i]) && w.loops[i][0].equals(0) && w.loops[i][1]->uniform)
        make_axis(w, i);
    }
    if (!w.loops.empty()) w.adjoint.value = channel_times_weight(w);

    // A mask that differs between channels would have each of them sorted.
    const Exprs tests = conjuncts(std::exchange(w.adjoint.mask, context_.boolean(true)));
    Expr by_channel = w.adjoint.mask;
    for (const Expr test : tests) {
      const auto is_channel = [&](Expr axis) { return test.uses(axis) && w.passes(axis); };
      Expr& part = llvm::any_of(w.axes, is_channel) ? by_channel : w.adjoint.mask;
      part = part & test;
    }
    w.adjoint.value = Adjoint{by_channel, w.adjoint.value}.or_zero();
    return w;
  }

  /// Makes each step of a loop an item of its own. No other loop bounds that one.
  void make_axis(Writes& w, size_t which) {
    const Expr loop = w.loops[which];
    w.loops.erase(w.loops.begin() + which);
    // The bounds of an empty loop may be so far apart that their difference wraps.
    const Expr length = max(loop[1], loop[0]) - loop[0];
    const Expr fixed = max(loop[1] - loop[0], 0);
    if (fixed->uniform) {
      w.axes.push_back(context_.axis(fixed));
      return w.replace(loop, loop[0] + w.axes.back());
    }
    // The steps of all items are laid end to end, and each finds its item by bisection.
    Exprs owners = used_by(loop, w.axes);
    llvm::erase_if(w.axes, [loop](Expr axis) { return loop.uses(axis); });
    const Exprs sizes = shape_of(owners);
    const Expr items = product(context_, sizes);
    const Expr item = context_.axis(items);
    const Tensor* ends =
        context_.scan(name_, item, Combiner::Sum, substitute(length, owners, unravel(item, sizes)));
    const auto end_of = [&](Expr at) { return load(context_, ends, at, in_range(at, items)); };
    const Expr steps = program_.add_count(name_, end_of(items - 1), most_steps(loop, items));

    const Expr step = context_.axis(steps);
    const Tensor* found =
        map(step, count_leading(items, items, [&](Expr at, Expr) { return le(end_of(at), step); }));
    const Expr owner = clamp(load(context_, found, step), literal(step, 0), items - 1);
    Exprs values = unravel(owner, sizes);
    values.push_back(substitute(loop[0], owners, values) + (step - end_of(owner - 1)));
    owners.push_back(loop);
    w.axes.insert(w.axes.begin(), step);
    w.replace(owners, values);
  }

  void scatter(const Tensor* target, const Writes& w, Expr mask) {
    Exprs items = w.axes;
    llvm::erase_if(items, [&](Expr axis) { return w.passes(axis); });
    const Expr count = product(context_, shape_of(items));
    Message message;
    message << name_ << ": there must be fewer than 2^31 positions to add at, got " << count;
    if (counts_needed(count) == 0)
      program_.requirements.push_back({le(count, INT32_MAX), message, program_.context->origin});

    // Without loops, an axis is a channel only if it spans the result. A shorter one is padded
    // afterwards.
    const auto indices = llvm::ArrayRef<Expr>(w.indices).take_back(target->rank());
    const Exprs elements = new_axes(target->shape);
    Exprs shape = target->shape;
    Expr covered = context_.boolean(true);
    for (size_t axis = 0; axis < shape.size() && w.loops.empty(); ++axis) {
      if (!llvm::is_contained(w.axes, indices[axis]) || !w.passes(indices[axis])) continue;
      shape[axis] = indices[axis][1];
      covered = covered & lt(elements[axis], shape[axis]);
    }
    const Tensor* sums = context_.scatter(name_, shape, w.axes, Combiner::Sum, w.adjoint.value,
                                          mask, indices, Tensor::Items::Any, w.loops);
    contributions_.push_back(
        {target, context_.map(name_, elements, load(context_, sums, elements, covered))});
  }

  void scatter_to_items(const Tensor* list, const Writes& w,
                        llvm::function_ref<bool(const Tensor*)> wanted) {
    for (size_t i = 0; i < list->items.size(); ++i) {
      if (wanted(list->items[i])) scatter(list->items[i], w, w.adjoint.mask & eq(w.indices[0], i));
    }
  }

  Program& program_;
  Context& context_;
  const std::string& name_;
  const Exprs axes_;
  Rewriter prepare_;
  llvm::DenseMap<const Tensor*, Expr> formulas_;
  llvm::SmallVector<Contribution> contributions_;
};

}  // namespace

llvm::SmallVector<Contribution> transpose(Program& program, const std::string& name,
                                          llvm::ArrayRef<Expr> axes,
                                          llvm::ArrayRef<LoadAdjoint> reads,
                                          llvm::function_ref<bool(const Tensor*)> wanted) {
  return Transposer(program, name, axes).run(reads, wanted);
}

}  // namespace detfuse::ir

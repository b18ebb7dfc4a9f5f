#include "ir/passes/bounds.h"

#include <llvm/Support/SaveAndRestore.h>

#include <optional>

#include "ir/core/builder.h"
#include "ir/core/rewrite.h"

namespace detfuse::ir {
namespace {

Expr extent_for(Expr load, size_t axis) { return extent(load->tensor, axis, load[0]); }

bool implies(Prover prover, Expr premise, Expr conclusion) {
  prover.assume(premise);
  return prover.proves(conclusion);
}

/// `facts`, and what holds wherever `load` reads.
Prover where_it_reads(Expr load, const Prover& facts) {
  Prover prover = inside(facts, load->vars);
  prover.assume(Access(load).mask);
  return prover;
}

/// Uniforms between which `size` lies, whichever item of a list it is of. Empty if there are none.
Exprs extremes_of(Expr size) {
  if (size.is(Op::Item)) return {size[1], size[2]};
  Exprs options;
  for (; !size->uniform; size = size[2]) {
    if (!size.is(Op::Select) || !size[1]->uniform) return {};
    options.push_back(size[1]);
  }
  options.push_back(size);
  return options;
}

/// A uniform condition without which `need`, a test of `index` against `size`, is sure to hold.
Expr may_fail(Expr need, Expr index, Expr size, const Prover& facts) {
  const Expr always = need->context->boolean(true);
  const bool is_loop = index.is(Op::Var) && index[1]->uniform;
  Expr long_enough = always;
  Expr exact_as_real = always;
  for (const Expr extreme : extremes_of(size)) {
    long_enough = long_enough & (is_loop ? le(index[1], extreme) : gt(extreme, 0));
    exact_as_real = exact_as_real & le(extreme, kExactInFloat32);
  }
  for (const Expr enough : {long_enough, long_enough & exact_as_real}) {
    if (!enough.equals(1) && implies(facts, enough, need)) return ~enough;
  }
  return always;
}

/// The conditions that a Load needs and that cannot be proved, each with its axis.
llvm::SmallVector<std::pair<size_t, Expr>, 2> unproved(Expr load, const Prover& facts) {
  const Access access(load);
  llvm::SmallVector<std::pair<size_t, Expr>, 2> needs;
  std::optional<Prover> prover;
  for (size_t axis = 0; axis < access.indices.size(); ++axis) {
    Expr need = load->context->boolean(true);
    for (const Expr part : conjuncts(in_range(access.indices[axis], extent_for(load, axis)))) {
      if (!prover) prover = where_it_reads(load, facts);
      if (!prover->proves(part)) need = need & part;
    }
    if (need.equals(1)) continue;
    // An index that is clamped to its axis only needs the axis not to be empty.
    const Expr occupied = gt(extent_for(load, axis), 0);
    needs.emplace_back(axis, implies(*prover, occupied, need) ? occupied : need);
  }
  return needs;
}

/// Whether an index has been out of range so far, and if so its first value and the size missed.
struct Failure {
  Expr happened;
  Expr value;
  Expr size;
  bool operator==(const Failure&) const = default;
};

Failure either(const Failure& a, const Failure& b) {
  if (!a.happened || !b.happened || a == b) return a.happened ? a : b;
  return {a.happened | b.happened, select(a.happened, a.value, b.value),
          select(a.happened, a.size, b.size)};
}

/// Carries one Load's failure out through the loops around it.
class FailureFinder {
 public:
  FailureFinder(Expr load, const Failure& failure) { found_[load] = failure; }

  Failure in(Expr e) {
    if (const auto known = found_.find(e); known != found_.end()) return known->second;
    Failure failure;
    if (e.is(Op::Reduce)) {
      failure = either(in(e[0]->operands), over(e[0], {}, {}, {}, in(e->operands.drop_front())));
    } else if (e.is(Op::Fold)) {
      const FoldParts fold(e);
      failure = either(either(in(fold.var->operands), in(fold.inits)),
                       over(fold.var, fold.carries, fold.inits, fold.nexts, in(fold.nexts)));
    } else if (!e.is(Op::Var)) {
      failure = in(e->operands);
    }
    return found_[e] = failure;
  }

  Failure in(llvm::ArrayRef<Expr> exprs) {
    Failure failure;
    for (const Expr e : exprs) failure = either(failure, in(e));
    return failure;
  }

 private:
  /// The first failure in a loop. A Fold runs again beside it, since indices may use its carries.
  static Failure over(Expr var, llvm::ArrayRef<Expr> old_carries, llvm::ArrayRef<Expr> old_inits,
                      llvm::ArrayRef<Expr> old_nexts, const Failure& step) {
    if (!step.happened) return {};
    // If one step fails only when all do, the first one does.
    const Exprs parts{step.happened, step.value, step.size};
    const auto is_carry = [&](Expr e) { return llvm::is_contained(old_carries, e); };
    if (!step.happened.uses(var) && llvm::none_of(nodes_of(parts), is_carry)) {
      const Exprs first = substitute(parts, var, var[0]);
      return {first[0] & lt(var[0], var[1]), first[1], first[2]};
    }
    Context& context = *var->context;
    const Failure before{context.carry(var, DType::Bool), context.carry(var, DType::Int64),
                         context.carry(var, DType::Int64)};
    const Failure after = either(before, step);
    Exprs carries{before.happened, before.value, before.size};
    Exprs inits{context.boolean(false), context.integer(0), context.integer(0)};
    Exprs nexts{after.happened, after.value, after.size};
    llvm::append_range(carries, old_carries);
    llvm::append_range(inits, old_inits);
    llvm::append_range(nexts, old_nexts);
    const Exprs results = fold(var, carries, inits, nexts);
    return {results[0], results[1], results[2]};
  }

  llvm::DenseMap<Expr, Failure> found_;
};

void add_load_checks(const Program& program, const Tensor& map, const Prover& facts,
                     std::vector<OpenCheck>& checks) {
  const Prover domain = inside(facts, map.axes);
  const llvm::ArrayRef<Expr> checked =
      map.expressions().drop_front(map.kind == Tensor::Kind::Suppress ? 1 : 0);
  llvm::DenseSet<Expr> made;
  for (const Expr load : nodes_of(checked)) {
    if (!load.is(Op::Load)) continue;
    for (const auto& [axis, need] : unproved(load, domain)) {
      const Failure failure =
          FailureFinder(load, {Access(load).mask & ~need, load[axis], extent_for(load, axis)})
              .in(checked);
      if (!made.insert(failure.happened).second) continue;
      OpenCheck& check = checks.emplace_back();
      check.may_fail =
          may_fail(need, load[axis], extent_for(load, axis), where_it_reads(load, domain));
      check.axes = map.axes;
      if (map.kind == Tensor::Kind::Suppress) check.axes.erase(check.axes.end() - 2);
      check.ok = ~failure.happened;
      check.value = failure.value;
      check.size = failure.size;
      check.op = map.name;
      check.subject = "index[";
      check.target = load->tensor->name;
      const size_t first = load->tensor->is_list() ? 1 : 0;
      check.unit = axis < first ? "items" : "elements on axis " + std::to_string(axis - first);
      check.order = map.id;
      check.origin = program.load_origins.lookup(load);
      if (!check.origin) check.origin = map.origin;
    }
  }
}

}  // namespace

Prover facts_of(const Program& program) {
  Exprs conditions;
  for (const Requirement& requirement : program.requirements)
    conditions.push_back(requirement.condition);
  for (size_t i = 0; i < program.counts.size(); ++i)
    conditions.push_back(le(program.count_symbol(i), program.counts[i].capacity));
  return Prover(conditions);
}

Prover inside(Prover facts, llvm::ArrayRef<Expr> vars) {
  for (const Expr var : vars) facts.assume_runs(var);
  return facts;
}

std::vector<OpenCheck> open_checks(const Program& program) {
  const Prover facts = facts_of(program);
  std::vector<OpenCheck> checks;
  for (const Check& check : program.checks) {
    const Prover domain = inside(facts, check.axes);
    if (!domain.proves(check.ok))
      checks.push_back({check, may_fail(check.ok, check.value, check.size, domain)});
  }
  for (uint32_t id = 0; id < program.context->tensor_count(); ++id) {
    const Tensor& tensor = *program.context->tensor(id);
    if (tensor.is_stage() && !program.unchecked.contains(id))
      add_load_checks(program, tensor, facts, checks);
  }
  llvm::stable_sort(checks, [](const Check& a, const Check& b) { return a.order < b.order; });
  return checks;
}

Exprs guard_loads(llvm::ArrayRef<Expr> exprs, const Prover& facts) {
  if (exprs.empty()) return {};
  Context& context = *exprs[0]->context;
  Rewriter guard(context, [&](Expr original, Rewriter& self) {
    if (original->uniform) return original;
    const Expr e = self.rebuild(original);
    if (e.is(Op::Load) && original.is(Op::Load)) {
      const Access access(e);
      Expr mask = access.mask;
      for (const auto& need : unproved(e, facts)) mask = mask & need.second;
      return load(context, e->tensor, access.indices, mask, access.fill);
    }
    if ((e.is(Op::Lt) || e.is(Op::Le)) && is_integer(e[0]->type)) {
      const Prover prover = inside(facts, e->vars);
      if (prover.proves(e)) return context.boolean(true);
      if (prover.proves(~e)) return context.boolean(false);
    }
    return e;
  });
  return guard(exprs);
}

CheckStatus status_of(const Check& check) {
  Context& context = *check.ok->context;
  CheckStatus status;
  Expr occupied = context.boolean(true);
  for (const Expr axis : check.axes) {
    occupied = occupied & gt(axis[1], 0);
    status.extents.push_back(check.ok.uses(axis) ? axis[1] : context.integer(1));
  }
  const auto at = [&](Expr e, Expr position) {
    return substitute(e, check.axes, unravel(position, status.extents));
  };
  const Expr count = product(context, status.extents);
  const Expr position = context.axis(count);
  const Expr lowest =
      reduce(Combiner::Min, position, select(at(check.ok, position), count, position));
  const Expr first =
      select(occupied & lt(lowest, count), lowest, context.integer(CheckStatus::kNoFailure));
  const Expr failed = max(0, first);
  const Expr bits = is_float(check.value->type)
                        ? bitcast(cast(check.value, DType::Float64), DType::Int64)
                        : cast(check.value, DType::Int64);
  const Expr word = context.axis(context.integer(CheckStatus::kWords));
  const llvm::SaveAndRestore origin(context.origin, check.origin);
  status.tensor = context.map(check.op + " check", word,
                              pick(word, {first, at(bits, failed), at(check.size, failed)}));
  return status;
}

}  // namespace detfuse::ir

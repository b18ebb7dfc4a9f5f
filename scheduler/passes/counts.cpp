#include "scheduler/passes/counts.h"

#include "ir/core/builder.h"
#include "scheduler/passes/masks.h"

namespace detfuse::scheduler {

using namespace ir;

namespace {

/// Whether a count is only a few operations on what other kernels store, such as the last total of
/// a Scan. Its readers then work it out themselves, and need not wait for its own kernel.
bool is_at_hand(Expr count) {
  constexpr int64_t kMaxOperations = 16;
  const std::vector<Expr> nodes = nodes_of(count);
  return !count->has_loop &&
         llvm::none_of(nodes, [](Expr e) { return e.is(Op::Load) && e->tensor->body; }) &&
         llvm::count_if(nodes, [](Expr e) { return !e->uniform; }) <= kMaxOperations;
}

}  // namespace

Expr Capacities::operator()(Expr size) {
  const Expr bound = of(size, true);
  return bound && bound != size ? max(bound, 0) : bound;
}

Expr Capacities::of(Expr e, bool upper) {
  if (counts_needed(e) == 0) return e;
  auto& known = known_[upper ? 1 : 0];
  if (const auto found = known.find(e); found != known.end()) return found->second;
  Expr bound = derive(e, upper);
  if (!bound && !upper && e->range.min >= 0) bound = literal(e, 0);
  return known[e] = bound;
}

Expr Capacities::derive(Expr e, bool upper) {
  if (const Expr definition = definition_of(*e.get())) {
    const Expr bound = of(definition, upper);
    return bound ? e->context->named(bound) : bound;
  }
  if (e.is(Op::Symbol)) {
    return upper ? of(program_.counts[SymbolRef::unpack(e->imm).parameter].capacity, true) : Expr();
  }
  if (e->type != DType::Int64 || e->operands.empty()) return {};
  const Expr last = e->operands.back();
  if (e.is(Op::Neg)) return of(last, !upper) ? -of(last, !upper) : Expr();
  if (e->operands.size() == 1) return {};
  const Expr first = e->operands.end()[-2];
  const Expr a = of(first, upper);
  const Expr b = of(last, upper != (e.is(Op::Sub) || e.is(Op::Div)));
  if (e.is(upper ? Op::Min : Op::Max) && (!a || !b)) return a ? a : b;
  if (!a || !b) return {};
  if (e.is(Op::Select)) return upper ? max(a, b) : min(a, b);
  if (e.is(Op::Add) || e.is(Op::Sub) || e.is(Op::Min) || e.is(Op::Max)) return binary(e->op, a, b);
  // A factor or a divisor that is negative makes a size negative, and the call is refused.
  const bool rises = last->range.min >= 0 && (first->range.min >= 0 || counts_needed(last) == 0);
  if (e.is(Op::Mul) && (rises || (first->range.min >= 0 && counts_needed(first) == 0))) {
    return a * of(last, upper);
  }
  return e.is(Op::Div) && rises && upper ? a / max(b, 1) : Expr();
}

bool supports(const Program& program, Counts counts) {
  if (counts == Counts::Read) return true;
  Capacities capacity_of(program);
  for (uint32_t id = 0; id < program.context->tensor_count(); ++id) {
    const Tensor& tensor = *program.context->tensor(id);
    Exprs sizes = tensor.shape;
    for (const Expr axis : tensor.axes) sizes.push_back(axis[1]);
    const auto has_capacity = [&](Expr size) { return bool(capacity_of(size)); };
    if (tensor.is_stage() && !llvm::all_of(sizes, has_capacity)) return false;
  }
  return counts == Counts::Padded || llvm::all_of(program.outputs, [](const Tensor* output) {
           return output->rank() == 0 ||
                  counts_needed(llvm::ArrayRef<Expr>(output->shape).drop_front()) == 0;
         });
}

CountKeeper::CountKeeper(const Program& program)
    : program_(program),
      capacity_of_(program),
      relink_(*program.context, [this](Expr e, Rewriter& self) { return rewrite(e, self); }) {
  for (uint32_t id = 0; id < program.context->tensor_count(); ++id) {
    for (const Expr axis : program.context->tensor(id)->axes) axes_.insert(axis);
  }
  relink_.run([this](const Tensor& original, Tensor& copy) {
    remake(original, copy);
    return nullptr;
  });
}

Expr CountKeeper::rewrite(Expr e, Rewriter& self) {
  Context& context = *program_.context;
  if (e.is(Op::Symbol) && counts_needed(e) > 0) {
    const Expr definition = definition_of(*e.get());
    const Tensor* count =
        definition ? context.map("size", {}, self(definition))
                   : relink_(program_.counts[SymbolRef::unpack(e->imm).parameter].tensor);
    const Expr value = max(0, is_at_hand(count->body) ? count->body : load(context, count, {}));
    const Expr capacity = capacity_of_(e);
    return capacity ? min(capacity, value) : value;
  }
  if (!e.is(Op::Var) || !e[1]->uniform || counts_needed(e[1]) == 0) return {};
  const Expr capacity = capacity_of_(e[1]);
  if (axes_.contains(e)) return context.axis(capacity);
  // In this form a loop still shows how long it may get.
  return capacity ? context.var(self(e[0]), min(capacity, self(e[1]))) : Expr();
}

void CountKeeper::remake(const Tensor& original, Tensor& copy) {
  for (Expr& size : copy.shape) size = capacity_of_(size);
  const auto is_real = [&](size_t first, size_t end) {
    Expr all = program_.context->boolean(true);
    for (size_t i = first; i < end; ++i) {
      if (copy.axes[i] != original.axes[i])
        all = all & lt(copy.axes[i], relink_.rewriter()(original.axes[i][1]));
    }
    return all;
  };
  const size_t rank = copy.axes.size();
  if (copy.kind == Tensor::Kind::Map) {
    copy.body = skip_loops_unless(is_real(0, rank), copy.body);
    if (llvm::is_contained(program_.outputs, &original)) {
      copy.body = select(is_real(0, rank), copy.body,
                         literal(copy.body, copy.type == DType::Int64 ? -1 : 0));
    }
  } else if (copy.kind == Tensor::Kind::Scatter) {
    copy.operands[1] = copy.operands[1] & is_real(0, rank);
    // A vector is cheap to fill whole, and that need not wait for the count.
    if (copy.rank() > 1 && copy.shape[0] != original.shape[0] && ScatterParts(copy).loops.empty())
      copy.operands.push_back(relink_.rewriter()(original.shape[0]));
  } else if (copy.kind == Tensor::Kind::Suppress) {
    copy.operands[1] = copy.operands[1] & is_real(0, rank - 2) & is_real(rank - 1, rank);
  } else if (copy.kind == Tensor::Kind::Sort && !is_real(rank - 1, rank).equals(1)) {
    copy.operands.insert(copy.operands.begin(), ~is_real(rank - 1, rank));
  }
}

}  // namespace detfuse::scheduler

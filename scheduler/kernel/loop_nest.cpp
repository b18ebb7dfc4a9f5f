#include "scheduler/kernel/loop_nest.h"

#include "ir/core/rewrite.h"
#include "scheduler/analysis/cost.h"

namespace detfuse::scheduler {

using namespace ir;

namespace {

/// Axes are written out while the nest stays within this many nodes.
constexpr size_t kMaxUnrolledNestNodes = 1200;
constexpr size_t kMaxUnrolledValues = 32;

Expr axis_size(Expr axis) { return max(axis[1], 0); }

}  // namespace

const Tensor* Setting::add_local(Kernel& kernel, DType type, int64_t size) {
  auto found = llvm::find_if(locals, [&](const Tensor* local) {
    return local->type == type && local->shape[0].equals(size) &&
           !llvm::is_contained(kernel.locals, local);
  });
  if (found == locals.end()) {
    found = locals.insert(found, context.buffer("tile", type, context.integer(size)));
  }
  return kernel.locals.emplace_back(*found);
}

Nest::Nest(const Group& group, llvm::ArrayRef<Expr> values, const Layouts& layouts)
    : axes(group.axes) {
  for (size_t i = 0; i < values.size(); ++i) {
    const Expr offset = layouts.offset(group.outputs[i], group.indices).to_expr(group.context());
    stores.push_back({group.outputs[i], offset, {values[i]}, {}});
  }
  for (size_t i = axes.size(); i-- > 0;) {
    if (axes[i][1].equals(1)) unroll(i);
  }
}

Exprs Nest::values() const {
  Exprs all;
  for (const Store& store : stores) llvm::append_range(all, store.values);
  return all;
}

void Nest::set_values(llvm::ArrayRef<Expr> values) {
  const Expr* next = values.begin();
  for (Store& store : stores) {
    for (Expr& value : store.values) value = *next++;
  }
}

void Nest::merge_axes(Expr* followed) {
  for (size_t outer = axes.size(); outer-- > 0;) {
    if (outer + 1 == axes.size()) continue;
    const bool follows = followed && (*followed == axes[outer] || *followed == axes[outer + 1]);
    if (try_merge(outer) && follows) *followed = axes[outer];
  }
}

bool Nest::try_merge(size_t outer) {
  const Expr a = axes[outer];
  const Expr b = axes[outer + 1];
  Context& context = *a->context;
  const Expr both = context.axis(axis_size(a) * axis_size(b));
  const auto joined = [&](Expr offset) {
    const Polynomial whole = address_polynomial(offset);
    const auto [along_a, without_a] = whole.split(a);
    const auto [along_b, rest] = without_a.split(b);
    if (along_a != along_b * address_polynomial(b[1])) return offset;
    return (along_b * Polynomial::atom(both) + rest).to_expr(context);
  };
  const auto keeps_apart = [&](Expr e) { return e.uses(a) || e.uses(b); };
  Rewriter rewrite(context, [&](Expr e, Rewriter& self) {
    if (!keeps_apart(e)) return e;
    if (!e.is(Op::Read)) return Expr();
    Exprs operands(e->operands.begin(), e->operands.end());
    operands[operands.size() - 3] = joined(offset_of(e));
    return context.make(Op::Read, e->type, self(operands), 0, e->tensor);
  });

  std::vector<Store> merged = stores;
  for (Store& store : merged) {
    store.offset = joined(store.offset);
    if (keeps_apart(store.offset)) return false;
    store.values = rewrite(store.values);
    if (llvm::any_of(store.values, keeps_apart)) return false;
  }
  stores = std::move(merged);
  axes[outer] = both;
  axes.erase(axes.begin() + outer + 1);
  return true;
}

void Nest::unroll_axes() {
  for (size_t i = axes.size(); i-- > 0;) {
    if (!is_short(axes[i])) continue;
    const Exprs all = values();
    const size_t copies = axes[i][1]->imm;
    const size_t nodes = llvm::count_if(nodes_of(all), [&](Expr e) { return e.uses(axes[i]); });
    if (nodes * copies <= kMaxUnrolledNestNodes && all.size() * copies <= kMaxUnrolledValues)
      unroll(i);
  }
}

void Nest::unroll(size_t position) {
  const Expr axis = axes[position];
  axes.erase(axes.begin() + position);
  std::vector<Nest> copies(axis[1]->imm, *this);
  for (size_t i = 0; i < copies.size(); ++i) {
    const Expr value = literal(axis, i);
    copies[i].set_values(substitute(values(), axis, value));
    for (Store& store : copies[i].stores) store.offset = substitute(store.offset, axis, value);
  }
  std::vector<Store> all;
  for (size_t s = 0; s < stores.size(); ++s) {
    const bool adjacent = step_of(stores[s].offset, axis) == std::ssize(stores[s].values);
    for (size_t i = 0; i < copies.size(); ++i) {
      if (adjacent && i > 0) {
        llvm::append_range(all.back().values, copies[i].stores[s].values);
      } else {
        all.push_back(copies[i].stores[s]);
      }
    }
  }
  stores = std::move(all);
}

Pieces::Pieces(Expr axis, Expr width)
    : piece(axis->context->axis(ceil_div(axis_size(axis), width))),
      begin(piece * width),
      end(min(begin + width, axis[1])) {}

Destination destination_of(Expr mask, llvm::ArrayRef<Expr> indices, llvm::ArrayRef<Expr> shape) {
  // The position of an item that is dropped is never used, but it must not count as a large index.
  Exprs clamped;
  for (size_t axis = 0; axis < indices.size(); ++axis) {
    mask = mask & in_range(indices[axis], shape[axis]);
    clamped.push_back(max(0, min(indices[axis], shape[axis])));
  }
  return {mask, ravel(*mask->context, clamped, shape)};
}

Expr count_of(Context& context, llvm::ArrayRef<Expr> axes) {
  Expr count = context.integer(1);
  for (const Expr axis : axes) count = count * axis_size(axis);
  return count;
}

Statements bind_axes(llvm::ArrayRef<Expr> axes, Expr position) {
  Exprs sizes;
  for (const Expr axis : axes) sizes.push_back(axis_size(axis));
  // It is not negative, and saying so spares each division its care for the sign.
  const Exprs values = unravel(axes.size() > 1 ? max(position, 0) : position, sizes);
  Statements lets;
  for (size_t i = 0; i < axes.size(); ++i) lets.emplace_back(Let{axes[i], values[i]});
  return lets;
}

Kernel new_kernel(const Group& group, Expr blocks, int threads) {
  Context& context = group.context();
  Kernel kernel;
  kernel.stages = group.stages;
  kernel.reason = group.reason;
  kernel.work =
      total_cost(group.values, group.axes) + cast(count_of(context, group.axes), DType::Float64);
  kernel.block = context.axis(blocks);
  kernel.thread = context.axis(context.integer(threads));
  return kernel;
}

Kernel new_kernel(const Group& group, llvm::ArrayRef<Expr> grid, int threads) {
  Kernel kernel = new_kernel(group, count_of(group.context(), grid), threads);
  kernel.body = bind_axes(grid, kernel.block);
  return kernel;
}

Loop serial_loop(Expr var, Expr begin, Expr end, int lanes, Statements body) {
  return {var, begin, end, literal(var, lanes), lanes, 0, std::move(body)};
}

Loop wide_loop(Expr var, Expr begin, Expr end, int lanes, int registers, Statements body,
               int tail) {
  Loop loop = serial_loop(var, begin, end, registers * lanes, std::move(body));
  loop.tail_lanes = tail * lanes;
  return loop;
}

Loop shared_loop(Expr var, Expr begin, Expr end, int lanes, Expr rank, Statements body) {
  return {var, begin + rank * lanes, end, rank[1] * lanes, lanes, 0, std::move(body)};
}

}  // namespace detfuse::scheduler

#include "codegen/cuda/horizontal_fusion.h"
#include "codegen/cuda/parameters.h"
#include "codegen/kernel_name.h"
#include "codegen/lowering.h"
#include "codegen/passes/sink.h"
#include "ir/core/builder.h"
#include "ir/core/magnitude.h"
#include "ir/core/rewrite.h"

namespace detfuse::codegen {

using namespace ir;
using enum Opcode;
using scheduler::kGroupLanes;

namespace {

constexpr int64_t kAnyMultiple = 256;

/// Each part is lowered alone, so that none of its work moves out to the blocks of another.
Lowered lower_with_riders(const scheduler::Kernel& kernel, const Target& target, IndexWidth width) {
  std::vector<LaunchPart> parts;
  std::vector<Expr> peaks;
  for (const scheduler::Kernel* part : parts_of(kernel)) {
    auto [function, peak] = Lowering(*part, target, width).run();
    parts.push_back({std::move(function), running_blocks(*part)});
    peaks.push_back(select(gt(parts.back().blocks, 0), peak, literal(peak, 0)));
  }
  return {side_by_side(kernel_name(kernel), kernel.threads(), parts),
          largest(*kernel.block->context, std::move(peaks))};
}

}  // namespace

Lowered lower(const scheduler::Kernel& kernel, const Target& target, IndexWidth width) {
  Lowered lowered = kernel.fused_checks.empty() ? Lowering(kernel, target, width).run()
                                                : lower_with_riders(kernel, target, width);
  lowered.function.short_list_items = short_list_items(lowered.function, target);
  return lowered;
}

Lowering::Lowering(const scheduler::Kernel& kernel, const Target& target, IndexWidth width)
    : kernel_(kernel), context_(*kernel.block->context), target_(target), width_(width) {}

Lowered Lowering::run() {
  b_.function().name = kernel_name(kernel_);
  b_.function().threads = kernel_.threads();
  for (const Tensor* local : kernel_.locals) {
    // See lower_gathers.cpp, which reads up to two registers' worth from any element.
    const bool gathered = !target_.is_cuda() && !local->shape[0].equals(1);
    const int64_t slack = gathered ? 2 * target_.vector_bytes / size_of(local->type) : 0;
    locals_[local] =
        b_.effect(Local, {memory_type(local->type), 1, true}, {}, local->shape[0]->imm + slack);
  }
  for (const Tensor* result : results_of(kernel_)) written_.insert(result);
  const std::vector<Expr> roots = expressions_of(kernel_.body);
  const std::vector<Expr> nodes = nodes_of(roots);
  const auto note_uses = [&](llvm::ArrayRef<Expr> used) {
    for (const Expr e : used) {
      if (target_.is_cuda() && e.is(Op::Div)) ++quotient_uses_[e];
    }
  };
  note_uses(roots);
  for (const Expr e : nodes) {
    note_uses(e->operands);
    const auto is_pinned = [&](Expr operand) { return pinned_.contains(operand); };
    if (locals_.count(e->tensor) != 0 || written_.contains(e->tensor)) changing_.insert(e->tensor);
    if (changing_.contains(e->tensor) || llvm::any_of(e->operands, is_pinned)) pinned_.insert(e);
  }
  find_runs(nodes);

  const Value first = b_.effect(FirstBlock, {target_.is_cuda() ? DType::Int32 : DType::Int64});
  if (target_.is_cuda()) {
    bind(kernel_.block, first);
    bind(kernel_.thread, b_.effect(Thread, {DType::Int32}));
    lower(kernel_.body);
  } else {
    b_.loop(first, b_.effect(EndBlock, {DType::Int64}), b_.integer(1, DType::Int64),
            [&](Value block) {
              bind(kernel_.block, block);
              lower(kernel_.body);
            });
    if (streams_) b_.effect(Fence, {});
  }

  Magnitudes magnitudes;
  llvm::SetVector<Expr> bounds;
  for (const Expr e : watched_) bounds.insert(magnitudes.of(e));
  Function function = b_.finish();
  if (target_.is_cuda()) sink_into_branches(function);
  return {std::move(function), largest(context_, {bounds.begin(), bounds.end()})};
}

void Lowering::lower(const scheduler::Statements& statements) {
  const Depth outer = std::exchange(statement_depth_, b_.depth());
  ++epoch_;
  for (const scheduler::Statement& statement : statements) {
    std::visit([this](const auto& kind) { lower(kind); }, statement.kind());
  }
  statement_depth_ = outer;
}

void Lowering::bind(Expr var, Value value, int64_t multiple) {
  watch(var);
  value = b_.convert(value, storage_type(var));
  if (b_.depth_of(value) != b_.depth()) value = b_.effect(Copy, b_.type_of(value), {value});
  bindings_[var] = {value, {}, b_.lanes_of(value), {}, multiple, b_.serial(b_.depth())};
}

void Lowering::lower(const scheduler::Let& let) {
  bind(let.var, value(let.value), multiple_of(let.value));
}

void Lowering::lower(const scheduler::Loop& loop) {
  const bool narrow =
      is_narrow(loop.var) && loop.var->bounded() && is_narrow(loop.begin) && is_narrow(loop.end);
  const DType type = narrow ? DType::Int32 : DType::Int64;
  const Value begin = value(loop.begin, type);
  const Value end = value(loop.end, type);
  const int64_t multiple =
      std::min(multiple_of(loop.begin), loop.step ? multiple_of(loop.step) : kAnyMultiple);
  // The simplifier has taken a Var with one value out of the offsets that lanes would need.
  const int lanes = loop.var->range.min == loop.var->range.max ? 1 : loop.lanes;
  const bool ragged = std::min(multiple, multiple_of(loop.end)) % lanes != 0;
  // A GPU has no masks for a thread's lanes, so a masked end would be a second copy of them all.
  const int tail_lanes = target_.is_cuda() ? 1 : loop.tail_lanes;
  const Exprs guards = lanes > 1 && loop.tail_lanes != 0 ? guards_on_lanes(loop) : Exprs();
  const auto body = [&] {
    lower(loop.body);
    if (!loop.until()) return;
    const Depth outer = std::exchange(statement_depth_, b_.depth());
    b_.effect(Break, {}, {value(loop.until())});
    statement_depth_ = outer;
  };
  const auto run = [&](Value first) {
    for_lanes(loop.var, first, end,
              {lanes, tail_lanes, lanes > 1 ? loop.spacing() : 0,
               std::holds_alternative<scheduler::Loop::HalvedTail>(loop.kind)},
              multiple, ragged, body, guards);
  };
  if (loop.step) return b_.loop(begin, end, value(loop.step, type), run);
  b_.branch(b_.op(Lt, {begin, end}), [&] { run(begin); });
}

Exprs Lowering::guards_on_lanes(const scheduler::Loop& loop) const {
  const auto is_open = [&](Expr var) {
    const Binding binding = bindings_.lookup(var);
    return binding.value && b_.serial(b_.depth_of(binding.value)) == binding.serial;
  };
  llvm::SetVector<Expr> guards;
  for (const Expr e : nodes_of(expressions_of(loop.body))) {
    if (!e.is(Op::Read)) continue;
    for (const Expr test : conjuncts(Access(e).mask)) {
      if (test.is(Op::Lt) && test[0] == loop.var && !pinned_.contains(test) &&
          llvm::all_of(test[1]->vars, is_open))
        guards.insert(test);
    }
  }
  return {guards.begin(), guards.end()};
}

void Lowering::for_lanes(Expr var, Value first, Value end, Lanes lanes, int64_t multiple,
                         bool may_be_ragged, llvm::function_ref<void()> body,
                         llvm::ArrayRef<Expr> guards) {
  const auto run = [&](Value start, int count, bool masked) {
    if (count == 1) {
      bind(var, start, multiple);
      return body();
    }
    const Expr head = context_.var(var[0], var[1]);
    bind(head, start, multiple);
    start = bindings_[head].value;
    bind(var, b_.op(Add, {start, lane_steps(b_.type_of(start).element, count, lanes.spacing)}));
    bindings_[var].head = head;
    bindings_[var].spacing = lanes.spacing;
    if (masked) {
      const Value left = b_.op(Sub, {end, b_.convert(start, b_.type_of(end).element)});
      const Value few = b_.select(b_.op(Lt, left, count), left, b_.like(left, count));
      bindings_[var].valid =
          b_.op(Lt, {b_.iota(DType::Int32, count), b_.convert(few, DType::Int32)});
    } else {
      for (const Expr guard : guards) remember(guard, {b_.integer(1, DType::Bool)});
    }
    body();
  };
  if (!may_be_ragged && guards.empty() && lanes.spacing == 0) return run(first, lanes.count, false);
  const int gaps = lanes.spacing == 0 ? 0 : lanes.count / kGroupLanes - 1;
  const Value past = b_.op(Add, first, lanes.count + gaps * (lanes.spacing - kGroupLanes));
  Value full = b_.op(Le, {past, end});
  for (const Expr guard : guards) {
    full =
        b_.both(full, b_.op(Le, {b_.convert(past, DType::Int64), value(guard[1], DType::Int64)}));
  }
  b_.branch(
      full, [&] { run(first, lanes.count, false); },
      [&] {
        if (lanes.tail == 0) return run(first, lanes.count, true);
        const int part_lanes = lanes.halves ? lanes.count / 2 : kGroupLanes;
        const int step = lanes.halves         ? part_lanes
                         : lanes.spacing == 0 ? lanes.tail
                                              : lanes.spacing;
        multiple = std::min<int64_t>(multiple, step);
        const auto part = [&](Value start) {
          if (lanes.spacing == 0 && !lanes.halves) return run(start, lanes.tail, true);
          for_lanes(var, start, end, {part_lanes, lanes.tail}, multiple, true, body, guards);
        };
        b_.loop(first, guards.empty() ? end : b_.select(b_.op(Lt, {past, end}), past, end),
                b_.like(first, step), part, true);
      });
}

Value Lowering::lane_steps(DType type, int lanes, int spacing) {
  if (spacing == 0) return b_.iota(type, lanes);
  const int reach = (lanes / kGroupLanes - 1) * spacing + kGroupLanes;
  return b_.shuffle({b_.iota(type, reach)}, lanes,
                    [&](int i) { return i / kGroupLanes * spacing + i % kGroupLanes; });
}

void Lowering::lower(const scheduler::Branch& branch) {
  if (branch.condition.is(Op::Const)) {
    return lower(branch.condition.equals(1) ? branch.then : branch.otherwise);
  }
  b_.branch(
      value(branch.condition), [&] { lower(branch.then); }, [&] { lower(branch.otherwise); });
}

void Lowering::lower(const scheduler::Barrier&) {
  b_.effect(Barrier, {});
  ++epoch_;
}

void Lowering::lower(const scheduler::Atomic& atomic) {
  const Values operands{address_of(atomic.tensor, {}, atomic.offset).pointer,
                        value(atomic.value, atomic.tensor->type)};
  if (atomic.publishes) b_.effect(Fence, {});
  const Value previous =
      b_.effect(Atomic, {atomic.tensor->type}, operands, static_cast<int64_t>(atomic.combiner));
  if (atomic.previous) bind(atomic.previous, previous);
  ++epoch_;
}

void Lowering::lower(const scheduler::Await& await) {
  const Values operands{address_of(await.tensor, {}, await.offset).pointer,
                        value(await.least, DType::Int64)};
  bind(await.var, b_.effect(Await, {DType::Int64}, operands));
  if (await.acquires) b_.effect(Fence, {});
  ++epoch_;
}

void Lowering::lower(const scheduler::Exchange& exchange) {
  const Values operands{value(exchange.value, DType::Int64),
                        b_.integer(exchange.distance, DType::Int32)};
  bind(exchange.var, b_.effect(Exchange, {DType::Int64}, operands));
}

void Lowering::lower(const scheduler::Vote& vote) {
  const Value bits = b_.effect(Vote, {DType::Int32}, {value(vote.condition)});
  const auto count = [&](Value word) { return b_.call("__popc", {word}, true); };
  if (vote.bits) bind(vote.bits, bits);
  if (vote.total) bind(vote.total, count(bits));
  if (!vote.before) return;
  const Expr rank = cast(kernel_.thread % scheduler::kWarp, DType::Int32);
  bind(vote.before, count(b_.op(And, {bits, value((1 << rank) - 1)})));
}

void Lowering::lower(const scheduler::Claim& claim) {
  const Values operands{address_of(claim.tensor, {}, claim.offset).pointer,
                        value(claim.bin, DType::Int32)};
  bind(claim.var, b_.effect(Claim, {DType::Int32}, operands, claim.bits));
  ++epoch_;
}

int64_t Lowering::multiple_of(Expr e) const {
  // A bound on the effort, since this does not remember what it has seen.
  int budget = 256;
  const auto find = [&](const auto& self, Expr part) -> int64_t {
    if (part.is(Op::Const))
      return part->imm % kAnyMultiple == 0 ? kAnyMultiple : part->imm & -part->imm;
    if (part.is(Op::Var)) return bindings_.lookup(part).multiple;
    if (budget-- <= 0) return 1;
    if (part.is(Op::Neg)) return self(self, part[0]);
    if (part.is(Op::Mul)) return std::min(self(self, part[0]) * self(self, part[1]), kAnyMultiple);
    if (part.is(Op::Add) || part.is(Op::Sub) || part.is(Op::Min) || part.is(Op::Max) ||
        part.is(Op::Select)) {
      const auto sides = part->operands.take_back(2);
      return std::min(self(self, sides[0]), self(self, sides[1]));
    }
    return 1;
  };
  return find(find, e);
}

}  // namespace detfuse::codegen

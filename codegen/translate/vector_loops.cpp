#include "codegen/translate/vector_loops.h"

#include "ir/core/rewrite.h"

namespace detfuse::codegen {

using namespace ir;
using enum Opcode;
using scheduler::kGroupLanes;

namespace {

/// The answers of the loop's seams where its Var is `distance` past `first`, or at its last value.
Values seams_at(Translation& t, const VectorLoop& loop, Value first, int distance) {
  if (loop.seams.empty()) return {};
  Builder& b = t.b;
  const Expr var = t.context.var(loop.var[0], loop.var[1]);
  const Value at = b.op(Add, first, distance);
  t.scope.bind(var, b.select(b.op(Lt, {at, loop.end}), at, b.op(Sub, loop.end, 1)));
  Values answers;
  for (const Expr test : substitute(loop.seams, loop.var, var)) answers.push_back(t.value(test));
  return answers;
}

/// Translates the iteration over [first, past), which is not full.
void translate_tail(Translation& t, const VectorLoop& loop, Value first, Value past,
                    llvm::function_ref<void()> body) {
  using Tail = VectorLoop::Tail;
  Builder& b = t.b;
  if (loop.tail == Tail::Masked) {
    bind_lanes(t, loop, first, true);
    return body();
  }
  VectorLoop part = loop;
  part.lanes = loop.tail == Tail::Halves   ? loop.lanes / 2
               : loop.tail == Tail::Groups ? kGroupLanes
                                           : loop.tail_lanes;
  const int step = loop.tail == Tail::Groups ? loop.spacing : part.lanes;
  part.multiple = std::min<int64_t>(loop.multiple, step);
  part.tail = Tail::Narrower;
  part.spacing = 0;
  const auto translate_part = [&](Value start) {
    if (loop.tail != Tail::Narrower) return translate_iteration(t, part, start, body);
    bind_lanes(t, part, start, true);
    body();
  };
  // A guard or a seam can lie long before the loop's end.
  const Value end = loop.guards.empty() && loop.seams.empty()
                        ? loop.end
                        : b.select(b.op(Lt, {past, loop.end}), past, loop.end);
  b.loop(first, end, b.constant_like(first, step), translate_part, kTailLoop);
}

}  // namespace

void bind_lanes(Translation& t, const VectorLoop& loop, Value first, bool masked) {
  Builder& b = t.b;
  if (loop.lanes == 1) {
    t.scope.bind(loop.var, first, loop.multiple);
    return;
  }
  const Expr first_lane = t.context.var(loop.var[0], loop.var[1]);
  first = t.scope.bind(first_lane, first, loop.multiple).value;
  const Value steps = lane_steps(b, b.type_of(first).element, loop.lanes, loop.spacing);
  Binding& binding = t.scope.bind(loop.var, b.op(Add, {first, steps}));
  binding.first_lane = first_lane;
  binding.spacing = loop.spacing;
  if (masked) {
    const Value left = b.op(Sub, {loop.end, b.convert(first, b.type_of(loop.end).element)});
    const Value few = b.select(b.op(Lt, left, loop.lanes), left, b.constant_like(left, loop.lanes));
    binding.valid = b.op(Lt, {b.iota(DType::Int32, loop.lanes), b.convert(few, DType::Int32)});
  } else {
    for (const Expr guard : loop.guards) t.scope.remember(guard, {b.integer(1, DType::Bool)});
  }
}

void translate_iteration(Translation& t, const VectorLoop& loop, Value first,
                         llvm::function_ref<void()> body) {
  Builder& b = t.b;
  const Values answers = seams_at(t, loop, first, 0);
  const auto translate_full = [&] {
    bind_lanes(t, loop, first, false);
    for (const auto [seam, answer] : llvm::zip(loop.seams, answers))
      t.scope.remember(seam, {answer});
    body();
  };
  if (loop.tail == VectorLoop::Tail::None) return translate_full();
  const int gaps = loop.spacing == 0 ? 0 : loop.lanes / kGroupLanes - 1;
  const int reach = loop.lanes + gaps * (loop.spacing - kGroupLanes);
  const Value past = b.op(Add, first, reach);
  Value full = b.and_masks(b.op(Le, {past, loop.end}), loop.condition);
  for (const Expr guard : loop.guards) {
    full = b.and_masks(full,
                       b.op(Le, {b.convert(past, DType::Int64), t.value(guard[1], DType::Int64)}));
  }
  const Values last_answers = seams_at(t, loop, first, reach - 1);
  for (const auto [answer, last] : llvm::zip(answers, last_answers))
    full = b.and_masks(full, b.logical_not(b.op(Xor, {answer, last})));
  b.branch(full, translate_full, [&] { translate_tail(t, loop, first, past, body); });
}

Value lane_steps(Builder& b, DType type, int lanes, int spacing) {
  if (spacing == 0) return b.iota(type, lanes);
  const int reach = (lanes / kGroupLanes - 1) * spacing + kGroupLanes;
  return b.shuffle({b.iota(type, reach)}, lanes,
                   [&](int i) { return i / kGroupLanes * spacing + i % kGroupLanes; });
}

}  // namespace detfuse::codegen

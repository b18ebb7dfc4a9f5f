#include "codegen/translate/translate.h"

#include "codegen/translate/addresses.h"
#include "codegen/translate/cases.h"
#include "codegen/translate/lane_tests.h"
#include "codegen/translate/stores.h"
#include "codegen/translate/vector_loops.h"
#include "ir/core/builder.h"
#include "ir/core/rewrite.h"

namespace detfuse::codegen {

using namespace ir;

namespace {

void translate_statements(Translation& t, const scheduler::Statements& statements);

VectorLoop::Tail tail_of(const Translation& t, const scheduler::Loop& loop,
                         const VectorLoop& vector) {
  using Tail = VectorLoop::Tail;
  if (vector.spacing != 0) return Tail::Groups;
  const bool ragged = std::min(vector.multiple, t.scope.multiple_of(loop.end)) % vector.lanes != 0;
  if (!ragged && vector.guards.empty() && vector.seams.empty()) return Tail::None;
  if (vector.tail_lanes == 0) return Tail::Masked;
  return std::holds_alternative<scheduler::Loop::HalvedTail>(loop.kind) ? Tail::Halves
                                                                        : Tail::Narrower;
}

/// Each turn has a Var of its own, and all are bound in the current region. So an expression that a
/// Reduce and a statement both need at one turn is one node, which is translated once.
void translate_held_loop(Translation& t, const scheduler::Loop& loop, int turns, DType type) {
  Expr first = loop.begin;
  for (int turn = 0; turn < turns; ++turn, first = first + loop.step) {
    const Expr var = t.held_turns.emplace_back(t.context.var(loop.var[0], loop.var[1]));
    const VectorLoop vector{var, t.value(loop.end, type), loop.lanes, t.scope.multiple_of(first)};
    bind_lanes(t, vector, t.value(first, type), true);
  }
  for (const Expr var : t.held_turns) {
    scheduler::Statements body = loop.body;
    rewrite_all(body, [&](Expr e) { return substitute(e, loop.var, var); });
    translate_statements(t, body);
  }
  t.held_turns.clear();
}

void translate_loop(Translation& t, const scheduler::Loop& loop) {
  const bool narrow = t.types.is_narrow(loop.var) && loop.var->bounded() &&
                      t.types.is_narrow(loop.begin) && t.types.is_narrow(loop.end);
  const DType type = narrow ? DType::Int32 : DType::Int64;
  if (const auto* held = std::get_if<scheduler::Loop::Held>(&loop.kind))
    return translate_held_loop(t, loop, held->turns, type);
  const Value begin = t.value(loop.begin, type);
  // The simplifier has taken a Var with one value out of the offsets that lanes would need.
  const int lanes = loop.var->range.min == loop.var->range.max ? 1 : loop.lanes;
  const Exprs guards = lanes > 1 && loop.tail_lanes != 0 ? guards_of(t, loop) : Exprs();
  const Exprs seams = lanes > 1 && guards.empty() ? seams_of(t, loop) : Exprs();
  VectorLoop vector{.var = loop.var,
                    .end = t.value(loop.end, type),
                    .lanes = lanes,
                    .multiple = std::min(t.scope.multiple_of(loop.begin),
                                         loop.step ? t.scope.multiple_of(loop.step) : kAnyMultiple),
                    .tail_lanes = t.selector.tail_lanes(loop),
                    .spacing = lanes > 1 ? loop.spacing() : 0,
                    .guards = guards,
                    .seams = seams};
  vector.tail = tail_of(t, loop, vector);

  const auto body = [&] {
    if (!translate_by_cases(t, loop)) translate_statements(t, loop.body);
    if (!loop.until()) return;
    t.scope.with_statement_depth(t.b.depth(),
                                 [&] { t.b.append(Opcode::Break, {}, {t.value(loop.until())}); });
  };
  const auto iteration = [&](Value first) { translate_iteration(t, vector, first, body); };
  if (loop.step) return t.b.loop(begin, vector.end, t.value(loop.step, type), iteration);
  t.b.branch(t.b.op(Opcode::Lt, {begin, vector.end}), [&] { iteration(begin); });
}

void translate_branch(Translation& t, const scheduler::Branch& branch) {
  if (branch.condition.is(Op::Const))
    return translate_statements(t, branch.condition.equals(1) ? branch.then : branch.otherwise);
  t.b.branch(
      t.value(branch.condition), [&] { translate_statements(t, branch.then); },
      [&] { translate_statements(t, branch.otherwise); });
}

void translate_statement(Translation& t, const scheduler::Statement& statement) {
  if (const auto* let = std::get_if<scheduler::Let>(&statement)) {
    t.scope.bind(let->var, t.value(let->value), t.scope.multiple_of(let->value));
  } else if (const auto* loop = std::get_if<scheduler::Loop>(&statement)) {
    translate_loop(t, *loop);
  } else if (const auto* branch = std::get_if<scheduler::Branch>(&statement)) {
    translate_branch(t, *branch);
  } else if (const auto* store = std::get_if<scheduler::Store>(&statement)) {
    translate_store(t, *store);
  } else if (const auto* prefetch = std::get_if<scheduler::Prefetch>(&statement)) {
    t.b.append(Opcode::PrefetchRange, {},
               {address_of(t, prefetch->tensor, {}, prefetch->offset).pointer}, prefetch->count);
  } else {
    t.selector.translate_cooperation(t, statement);
  }
}

void translate_statements(Translation& t, const scheduler::Statements& statements) {
  // This may be a loop's body, whose last iteration wrote what this one reads.
  t.scope.end_epoch();
  t.scope.with_statement_depth(t.b.depth(), [&] {
    for (const scheduler::Statement& statement : statements) translate_statement(t, statement);
  });
}

}  // namespace

Lowered translate(const scheduler::Kernel& kernel, const Target& target, IndexWidth width,
                  Selector& selector) {
  Translation t(kernel, target, width, selector);
  selector.enter_kernel(t, [&] { translate_statements(t, kernel.body); });
  return {t.b.finish(), t.types.peak(t.context)};
}

}  // namespace detfuse::codegen

#include "csrc/core/trace.h"

#include "ir/analysis/tape.h"
#include "ir/core/builder.h"
#include "ir/core/printer.h"
#include "ir/support/error.h"
#include "ir/support/work_limit.h"

namespace detfuse::detail {

using ir::Expr;
using ir::Op;

namespace {

/// The sizes of ordinary pipelines stay below this depth, and so in full view of range analysis.
constexpr int kMaxSizeDepth = 40;

bool is_named(Expr e) { return static_cast<bool>(ir::definition_of(*e.get())); }

}  // namespace

Expr Trace::shortened(Expr size) {
  if (size->depth <= kMaxSizeDepth) return size;
  const Expr symbol = context().named(resolve(size));
  if (const auto value = example(size); value && is_named(symbol)) set_example(symbol, *value);
  return symbol;
}

Expr Trace::resolve(Expr e) {
  if (program.bindings.empty() || !e->uniform) return e;
  if (!resolver_) {
    resolver_.emplace(context(), [this](Expr node, ir::Rewriter& self) {
      if (!node.is(Op::Symbol)) return Expr();
      ir::WorkLimit::spend_on_search(program.bindings.size());
      for (const auto& [symbol, value] : program.bindings) {
        if (symbol == node) return self(value);
      }
      return node;
    });
  }
  return (*resolver_)(e);
}

std::optional<ir::Number> Trace::example(Expr e) {
  if (!e->uniform) return std::nullopt;
  e = resolve(e);
  if (e.is(Op::Const)) return ir::Number{e->imm};
  llvm::DenseMap<int64_t, ir::Number> values;
  // A named symbol has an example of its own, which saves evaluating the chain behind it.
  std::optional<ir::Rewriter> names;
  for (const Expr node : ir::nodes_of(e)) {
    if (!node.is(Op::Symbol)) continue;
    const auto found = examples_.find(node);
    if (found == examples_.end()) return std::nullopt;
    values[node->imm] = found->second;
    if (!is_named(node)) continue;
    if (!names) names.emplace(context());
    names->replace(node, context().integer(found->second.bits));
  }
  if (names) e = (*names)(e);
  return ir::evaluate(e, [&](ir::SymbolRef symbol) { return values.lookup(symbol.pack()); });
}

void Trace::require(Expr condition, ir::Message message) {
  condition = resolve(condition);
  if (condition.equals(1) || required_.contains(condition)) return;
  if (example(condition) == ir::Number{0}) throw ShapeError(render(message));
  required_.insert(condition);
  program.requirements.push_back({condition, std::move(message), context().origin});

  for (const Expr conjunct : ir::conjuncts(condition)) {
    const Expr part = resolve(conjunct);
    if (!part.is(Op::Eq)) continue;
    Expr first = part[0];
    Expr second = part[1];
    // Equal floats may differ in the sign of zero, so only equal bits pin one.
    if (first.is(Op::Bitcast) && second.is(Op::Const)) {
      bind(first[0], bitcast(second, first[0]->type));
    } else if (first->type == DType::Int64) {
      if (first->id > second->id) std::swap(first, second);
      if (!bind(second, first)) bind(first, second);
    }
  }
}

bool Trace::bind(Expr symbol, Expr value) {
  // A value of wider range would lose what is known of the symbol, such as that it is a size.
  if (!symbol.is(Op::Symbol) || ir::counts_needed({symbol, value}) > 0 ||
      value->range.min < symbol->range.min || llvm::is_contained(ir::nodes_of(value), symbol)) {
    return false;
  }
  // A named symbol has its value already, and that may use `symbol`.
  if (llvm::any_of(ir::nodes_of({symbol, value}), is_named)) return false;
  program.bindings.emplace_back(symbol, value);
  resolver_.reset();
  return true;
}

std::string Trace::render(const ir::Message& message) {
  std::string text = message.parts[0];
  for (size_t i = 0; i < message.values.size(); ++i) {
    const std::optional<ir::Number> value = example(message.values[i]);
    text += value ? ir::to_string(*value, message.values[i]->type) : "?";
    text += message.parts[i + 1];
  }
  return text;
}

}  // namespace detfuse::detail

#include "codegen/translate/cases.h"

#include "codegen/translate/stores.h"
#include "ir/core/rewrite.h"
#include "scheduler/analysis/cost.h"

namespace detfuse::codegen {

using namespace ir;

namespace {

/// A branch pays if it can skip this many operations, over all lanes. It may repeat a quarter as
/// many, which bounds the growth of the code.
constexpr double kLeastSkipped = 48;
constexpr double kSkippedPerRepeated = 4;
/// A load's address, mask and select.
constexpr double kReadCost = 6;

using Stores = std::vector<scheduler::Store>;

struct Cases {
  Expr condition;
  Stores then;
  Stores otherwise;
};

/// The nodes of the stored values that differ between the lanes of `var`.
llvm::SetVector<Expr> lane_nodes(const Stores& stores, Expr var) {
  Exprs values;
  for (const scheduler::Store& store : stores) llvm::append_range(values, store.values);
  llvm::SetVector<Expr> nodes;
  for (const Expr e : nodes_of(values)) {
    if (e.uses(var) && e->type != DType::Bool && e->type != DType::Int64) nodes.insert(e);
  }
  return nodes;
}

bool pays(const Cases& cases, const scheduler::Loop& loop) {
  const auto price = [](Expr e) { return e.is(Op::Read) ? kReadCost : scheduler::weight_of(e); };
  llvm::SetVector<Expr> all = lane_nodes(cases.then, loop.var);
  double repeated = 0;
  for (const Expr e : lane_nodes(cases.otherwise, loop.var)) {
    if (!all.insert(e)) repeated += price(e);
  }
  double skipped = -repeated;
  for (const Expr e : all) skipped += price(e);
  return skipped * loop.lanes >= kLeastSkipped && skipped >= kSkippedPerRepeated * repeated;
}

std::optional<Cases> find_cases(Translation& t, const Stores& stores, const scheduler::Loop& loop) {
  const Expr first = stores[0].values[0];
  if (!first.is(Op::Select)) return std::nullopt;
  Cases cases{first[0], stores, stores};
  for (size_t i = 0; i < stores.size(); ++i) {
    for (size_t field = 0; field < stores[i].values.size(); ++field) {
      const Expr value = stores[i].values[field];
      if (!value.is(Op::Select) || value[0] != cases.condition || value->has_loop ||
          t.uses.is_pinned(value)) {
        return std::nullopt;
      }
      cases.then[i].values[field] = value[1];
      cases.otherwise[i].values[field] = value[2];
    }
  }
  if (t.b.lanes_of(t.value(cases.condition)) > 1 || !pays(cases, loop)) return std::nullopt;
  return cases;
}

void translate_cases(Translation& t, const Cases& cases, const scheduler::Loop& loop) {
  const Binding outer = t.scope.binding(loop.var);
  const auto translate_side = [&](const Stores& stores) {
    // Binding the Var anew keeps the side's loads and arithmetic within it.
    Binding inner = outer;
    inner.value = t.scope.bind(loop.var, outer.value).value;
    inner.region = t.scope.binding(loop.var).region;
    t.scope.binding(loop.var) = inner;
    if (const std::optional<Cases> further = find_cases(t, stores, loop))
      return translate_cases(t, *further, loop);
    for (const scheduler::Store& store : stores) translate_store(t, store);
  };
  t.b.branch(
      t.value(cases.condition), [&] { translate_side(cases.then); },
      [&] { translate_side(cases.otherwise); });
}

}  // namespace

bool translate_by_cases(Translation& t, const scheduler::Loop& loop) {
  if (t.b.lanes_of(t.value(loop.var)) == 1) return false;
  Stores stores;
  for (const scheduler::Statement& statement : loop.body) {
    const auto* store = std::get_if<scheduler::Store>(&statement);
    if (store == nullptr || t.uses.is_mutable(store->tensor)) return false;
    stores.push_back(*store);
  }
  const std::optional<Cases> cases = stores.empty() ? std::nullopt : find_cases(t, stores, loop);
  if (cases) translate_cases(t, *cases, loop);
  return cases.has_value();
}

}  // namespace detfuse::codegen

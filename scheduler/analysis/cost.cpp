#include "scheduler/analysis/cost.h"

#include <llvm/ADT/MapVector.h>

#include "ir/core/builder.h"
#include "ir/core/rewrite.h"

namespace detfuse::scheduler {

using namespace ir;

namespace {

constexpr double kNominalSize = 256;
constexpr double kNominalWindow = 2.5;
/// A constant bound on data from here on is a guard against overflow, and no guess at a length.
constexpr int64_t kFarCap = 1 << 24;

Expr length_of(Expr var) { return var[1] - var[0]; }

Expr trips(Expr var) {
  const std::optional<Expr> limit = trip_limit(var);
  return limit ? cast(*limit, DType::Float64) : var->context->real(kNominalWindow, DType::Float64);
}

}  // namespace

bool is_short(Expr var) {
  return var[0].is(Op::Const) && var[1].is(Op::Const) && var[1]->imm >= var[0]->imm &&
         length_of(var)->range.within({0, kMaxUnrolled});
}

Expr inner_axis(llvm::ArrayRef<Expr> axes) {
  for (const Expr axis : llvm::reverse(axes)) {
    if (!is_short(axis)) return axis;
  }
  return {};
}

std::optional<Expr> trip_limit(Expr var) {
  Expr hi = var[1];
  while (!hi->uniform && hi.is(Op::Select) && hi[2] == var[0]) hi = hi[1];
  Expr length = hi - var[0];
  // A piece of a longer range.
  for (; !length->uniform && length.is(Op::Min); length = length[0]) {
    if (length[0].is(Op::Const) && length[0]->imm >= kFarCap && !length[1]->bounded()) break;
  }
  return length->uniform ? std::optional(length) : std::nullopt;
}

double nominal_trips(Expr var) {
  const Expr count = trips(var);
  if (count.is(Op::Const)) return std::max(Number{count->imm}.real(), 1.0);
  // As for x[:, :3], whose length is 3 at most.
  const int64_t most = length_of(var)->range.max;
  return most <= kMaxUnrolled ? std::max(static_cast<double>(most), 1.0) : kNominalSize;
}

double weight_of(Expr node) {
  if (node->uniform || node.is(Op::Var) || node.is(Op::Carry) || node.is(Op::Result)) return 0;
  if (node.is(Op::Math)) return 20;
  if (node.is(Op::Div) || node.is(Op::Mod) || node.is(Op::Sqrt)) return 3;
  // Most of this folds into addresses, or leaves the inner loop.
  return node->type == DType::Int64 && node->bounded() ? 0.25 : 1;
}

double nominal_cost(llvm::ArrayRef<Expr> exprs, llvm::ArrayRef<Expr> axes,
                    llvm::function_ref<double(Expr)> weight) {
  double sum = 0;
  for (const Expr node : nodes_of(exprs)) {
    double price = weight(node);
    for (const Expr var : node->vars) {
      if (price != 0 && !llvm::is_contained(axes, var)) price *= nominal_trips(var);
    }
    sum += price;
  }
  return sum;
}

Expr total_cost(llvm::ArrayRef<Expr> exprs, llvm::ArrayRef<Expr> axes,
                llvm::function_ref<double(Expr)> weight) {
  Context& context = *exprs[0]->context;
  const Expr one = context.real(1, DType::Float64);
  llvm::MapVector<Expr, double> by_repeats;
  for (const Expr node : nodes_of(exprs)) {
    const double price = weight(node);
    if (price == 0) continue;
    Expr repeats = one;
    for (const Expr var : node->vars) {
      if (!llvm::is_contained(axes, var)) repeats = repeats * trips(var);
    }
    by_repeats[repeats] += price;
  }
  Expr sum;
  for (const auto& [repeats, price] : by_repeats) {
    sum = sum ? sum + repeats * price : repeats * price;
  }
  if (!sum) return literal(one, 0);
  for (const Expr axis : axes) sum = sum * trips(axis);
  return sum;
}

}  // namespace detfuse::scheduler

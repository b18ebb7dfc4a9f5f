#include "codegen/analysis/records.h"

#include "ir/core/builder.h"
#include "scheduler/analysis/layout.h"

namespace detfuse::codegen {

using namespace ir;
using scheduler::offset_of;

namespace {

constexpr int kMaxFields = 8;

/// The stem of a Read, and the constant that it adds to that.
std::pair<Expr, int64_t> split_constant(Expr read) {
  Context& context = *read->context;
  const Polynomial offset = scheduler::address_polynomial(offset_of(read));
  Exprs operands(read->operands.begin(), read->operands.end());
  operands[operands.size() - 3] = (offset - Polynomial(offset.constant_term())).to_expr(context);
  operands.back() = literal(read, 0);
  return {context.make(Op::Read, read->type, operands, 0, read->tensor), offset.constant_term()};
}

}  // namespace

Records::Records(llvm::ArrayRef<Expr> nodes) {
  for (const Expr e : nodes) {
    if (!e.is(Op::Read)) continue;
    const auto [stem, constant] = split_constant(e);
    constants_[stem].insert(constant);
  }
}

Expr Records::stem_of(Expr read) { return split_constant(read).first; }

Record Records::record_of(Expr read) const {
  const auto [stem, constant] = split_constant(read);
  const auto found = constants_.find(stem);
  const auto is_read = [&](int64_t at) {
    return found != constants_.end() && found->second.contains(at);
  };
  int64_t first = constant;
  while (is_read(first - 1)) --first;
  int fields = 1;
  while (fields <= kMaxFields && is_read(first + fields)) ++fields;
  if (fields > kMaxFields) return {offset_of(read), 1, 0};
  return {offset_of(stem) + first, fields, static_cast<int>(constant - first)};
}

}  // namespace detfuse::codegen

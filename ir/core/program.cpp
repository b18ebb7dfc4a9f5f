#include "ir/core/program.h"

#include "ir/core/builder.h"
#include "ir/support/error.h"

namespace detfuse::ir {
namespace {

/// Each may cost a call a wait, and a pass over all arithmetic on sizes.
constexpr size_t kMaxCounts = 4096;

}  // namespace

Expr Program::add_count(std::string op, Expr value, Expr capacity) {
  if (counts.size() >= kMaxCounts) {
    throw ArgumentError(op + ": a graph has at most " + std::to_string(kMaxCounts) +
                        " sizes that come from data; work on a batch rather than in a loop");
  }
  counts.push_back(
      {context->map(std::move(op), {}, clamp(value, literal(value, 0), capacity)), capacity});
  return count_symbol(counts.size() - 1);
}

void Program::exempt_from(uint32_t first) {
  for (uint32_t id = first; id < context->tensor_count(); ++id) unchecked.insert(id);
}

size_t counts_needed(llvm::ArrayRef<Expr> exprs) {
  size_t needed = 0;
  for (const Expr e : exprs) needed = std::max<size_t>(needed, e->counts);
  return needed;
}

}  // namespace detfuse::ir

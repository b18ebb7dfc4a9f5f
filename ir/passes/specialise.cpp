#include "ir/passes/specialise.h"

#include "ir/passes/copy.h"

namespace detfuse::ir {

Program specialise(const Program& program,
                   llvm::ArrayRef<std::pair<SymbolRef, int64_t>> constants) {
  // The program's own context may be in use by other threads, so the constants are made apart.
  Context apart;
  std::vector<std::pair<Expr, Expr>> symbols = program.bindings;
  for (const auto& [symbol, value] : constants) {
    symbols.emplace_back(apart.symbol(symbol), apart.integer(value));
  }
  return copy(program, symbols);
}

}  // namespace detfuse::ir

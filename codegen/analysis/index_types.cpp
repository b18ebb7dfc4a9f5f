#include "codegen/analysis/index_types.h"

#include "ir/core/builder.h"
#include "ir/core/magnitude.h"

namespace detfuse::codegen {
namespace {

bool is_always_small(ir::Expr e) { return e->range.within({-(1 << 30), 1 << 30}); }

}  // namespace

bool IndexTypes::is_narrow(ir::Expr e) const {
  if (e->type != DType::Int64) return false;
  return is_always_small(e) || (width_ == IndexWidth::Narrow &&
                                (e->bounded() || e->range.within(ir::Interval::of(DType::Int32))));
}

DType IndexTypes::loop_type(ir::Expr var) const {
  return is_narrow(var[0]) && is_narrow(var[1]) && is_narrow(var) ? DType::Int32 : DType::Int64;
}

void IndexTypes::assume_no_wrap(ir::Expr e) {
  if (e->bounded() && !is_always_small(e)) assumed_.insert(e);
}

ir::Expr IndexTypes::peak(ir::Context& context) const {
  ir::Magnitudes magnitudes;
  llvm::SetVector<ir::Expr> bounds;
  for (const ir::Expr e : assumed_) bounds.insert(magnitudes.of(e));
  return ir::largest(context, {bounds.begin(), bounds.end()});
}

}  // namespace detfuse::codegen

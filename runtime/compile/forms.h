#pragma once

#include "codegen/lower.h"
#include "runtime/compile/variant.h"

/// Chooses what to compile ahead. Calls have too many variants to compile each, so a few forms
/// stand for all. From the fastest to the most general:
///
///     the example's layouts and short axes     32-bit indices
///     the example's layouts, any sizes         32-bit indices
///     the example's layouts, any sizes         64-bit indices
///     any layouts, any sizes                   64-bit indices
///
/// Neither a layout nor a width changes a result's bits. A short axis can if a sum of floats uses
/// it, since the sum is then written out, or shared among lanes in another way. So such an axis is
/// fixed in all four, and each other length of it gets the second and the last for itself.
namespace detfuse::runtime {

struct Form {
  Variant variant;
  codegen::IndexWidth width = codegen::IndexWidth::Narrow;

  bool operator==(const Form&) const = default;

  /// Whether it can stand in for `wanted`, a variant of `arguments`, if its width is enough.
  bool serves(Arguments arguments, const Variant& wanted) const;
};

/// A call takes the first that serves it, and one always does. `program` has no bindings left, and
/// `likely` are its own.
std::vector<Form> forms_around(const Variant& example, const ir::Program& program,
                               llvm::ArrayRef<scheduler::LikelySize> likely);

/// Whether `variant` is one that some arguments of `program` could have.
bool is_variant_of(const Variant& variant, const ir::Program& program);

}  // namespace detfuse::runtime

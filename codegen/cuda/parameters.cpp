#include "codegen/cuda/parameters.h"

#include <algorithm>

namespace detfuse::codegen {
namespace {

/// Each launch copies room for this many items, whatever a list's length.
constexpr int64_t kShortListItems = 16;
/// The first architecture that can index a parameter where it lies.
constexpr int kGridConstantSm = 70;

}  // namespace

int64_t short_list_items(const Function& function, const Target& target) {
  int64_t columns = 0;
  for (const Parameter& parameter : function.parameters) columns += parameter.table_columns();
  const int64_t room = static_cast<int64_t>(kMaxCudaParameters) - std::ssize(function.parameters);
  if (target.sm < kGridConstantSm || columns == 0) return 0;
  return std::clamp<int64_t>(room / columns, 0, kShortListItems);
}

Function reserve_short_lists(const Target& target, Function function) {
  function.short_list_items = short_list_items(function, target);
  return function;
}

}  // namespace detfuse::codegen

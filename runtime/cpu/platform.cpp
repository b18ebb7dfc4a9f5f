#include "runtime/cpu/platform.h"

#include "codegen/cpu/printer.h"
#include "runtime/cpu/backend.h"
#include "runtime/cpu/jit.h"

namespace detfuse::runtime::cpu {
namespace {

std::optional<CrossCompiler> compiler_named(std::string_view name) {
  const std::vector<Level> all = levels();
  for (const Level& level : llvm::reverse(all)) {
    if (name != level.name && name != "cpu") continue;
    CrossCompiler cross = compiler_for(level);
    if (name == level.name || backend().target_for(cross.kind)) return cross;
  }
  return std::nullopt;
}

}  // namespace

constinit const Platform kPlatform{
    .target_named = [](std::string_view name) -> std::optional<Target> {
      if (name != "cpu") return std::nullopt;
      return backend().target();
    },
    .compiler_named = compiler_named,
    .print = codegen::print_llvm,
    .source_extension = ".ll",
};

}  // namespace detfuse::runtime::cpu

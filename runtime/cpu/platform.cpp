#include "runtime/cpu/platform.h"

#include "codegen/cpu/printer.h"
#include "runtime/cpu/backend.h"

namespace detfuse::runtime::cpu {

constinit const Platform kPlatform{
    .target_named = [](std::string_view name) -> std::optional<Target> {
      if (name != "cpu") return std::nullopt;
      return backend().target();
    },
    .print = codegen::print_llvm,
    .source_extension = ".ll",
};

}  // namespace detfuse::runtime::cpu

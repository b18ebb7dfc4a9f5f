#include "runtime/plan.h"

#include <llvm/ADT/StringExtras.h>
#include <llvm/Support/Format.h>
#include <llvm/Support/raw_ostream.h>

#include <array>

namespace detfuse {
namespace {

auto in_units(int64_t bytes) {
  constexpr std::array kUnits{"B", "KiB", "MiB", "GiB", "TiB"};
  auto amount = static_cast<double>(bytes);
  size_t unit = 0;
  for (; amount >= 1024 && unit + 1 < kUnits.size(); ++unit) amount /= 1024;
  return llvm::format(unit == 0 ? "%.0f %s" : "%.1f %s", amount, kUnits[unit]);
}

std::string counted(size_t count, const char* noun) {
  return std::to_string(count) + " " + noun + (count == 1 ? "" : "s");
}

}  // namespace

std::string Plan::to_string() const {
  std::string text;
  llvm::raw_string_ostream out(text);
  out << name << " on " << target << ": " << counted(kernels.size(), "kernel") << ", "
      << in_units(output_bytes) << " of outputs, " << in_units(scratch_bytes) << " of scratch, "
      << index_bits << "-bit indices";
  int index = 0;
  for (const Kernel& kernel : kernels) {
    out << "\n  " << ++index << ". " << kernel.name;
    out << "\n     ops:      " << llvm::join(kernel.ops, ", ");
    out << "\n     stored:   " << kernel.reason;
    out << "\n     schedule: " << kernel.schedule << "; " << counted(kernel.blocks, "block");
    if (kernel.threads > 1) out << " of " << counted(kernel.threads, "thread");
  }
  for (const std::string& length : lengths) out << "\n  size from data, " << length;
  out << (checks.empty() ? "\n  no run-time bounds check" : "\n  run-time bounds checks:");
  for (const std::string& check : checks) out << "\n     " << check;
  return text;
}

}  // namespace detfuse

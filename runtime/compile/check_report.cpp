#include "runtime/compile/check_report.h"

#include <llvm/ADT/StringExtras.h>

#include "ir/core/printer.h"
#include "ir/support/error.h"

namespace detfuse::runtime {
namespace {

std::string subject_at(const ir::Check& check, llvm::ArrayRef<std::string> position) {
  if (position.empty()) return check.subject.substr(0, check.subject.rfind('['));
  return check.subject + llvm::join(position, ", ") + check.subject_end;
}

std::string describe_failure(const ir::Check& check, llvm::ArrayRef<int64_t> position,
                             ir::Number value, int64_t size) {
  std::vector<std::string> indices;
  for (const int64_t index : position) indices.push_back(std::to_string(index));
  const std::string valid = size > 0 ? "valid: " + std::to_string(check.wraps ? -size : 0) + ".." +
                                           std::to_string(size - 1)
                                     : "none is valid";
  return check.op + ": " + subject_at(check, indices) + " is " +
         ir::to_string(value, check.value->type) + ", but " + check.target + " has " +
         std::to_string(size) + " " + check.unit + " (" + valid + ")";
}

}  // namespace

std::string describe(const ir::Check& check) {
  return check.op + ": " + subject_at(check, std::vector<std::string>(check.axes.size(), ":")) +
         " against the " + check.unit + " of " + check.target;
}

void raise_first_failure(const Executable& executable, Executable::Values values,
                         llvm::ArrayRef<int64_t> report) {
  const Executable::Check* first = nullptr;
  std::vector<int64_t> first_position;
  for (const Executable::Check& check : executable.checks) {
    int64_t flat = report[check.word];
    if (values[check.when].bits == 0 || flat == ir::CheckStatus::kNoFailure) continue;
    std::vector<int64_t> position = sizes_at(values, check.extents);
    for (int64_t& index : llvm::reverse(position)) flat /= std::exchange(index, flat % index);
    // Checks lie in one array, so their addresses break a tie in the schedule's order.
    if (first == nullptr ||
        std::tie(check.definition->order, position, check.definition) <
            std::tie(first->definition->order, first_position, first->definition)) {
      first = &check;
      first_position = std::move(position);
    }
  }
  if (first == nullptr) return;
  throw BoundsError(describe_failure(*first->definition, first_position, {report[first->word + 1]},
                                     report[first->word + 2]),
                    first->definition->origin);
}

}  // namespace detfuse::runtime

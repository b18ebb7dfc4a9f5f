#include "runtime/explain/plan.h"

#include <llvm/ADT/StringMap.h>
#include <llvm/Support/Format.h>
#include <llvm/Support/raw_ostream.h>

#include <algorithm>
#include <array>

#include "runtime/explain/plan_words.h"
#include "runtime/support/format.h"

namespace detfuse {

using runtime::printable;

namespace {

void print_topic(llvm::raw_ostream& out, const std::string& topic) {
  out << "\n     " << llvm::left_justify(topic.empty() ? "" : topic + ":", 10);
}

/// In columns.
void print_uses(llvm::raw_ostream& out, const Plan& plan, const std::vector<runtime::Use>& uses) {
  std::vector<std::array<std::string, 3>> rows;
  std::array<size_t, 3> widths{};
  for (const runtime::Use& use : uses) {
    const Plan::Buffer& buffer = plan.buffers[use.buffer];
    rows.push_back(
        {printable(buffer.name), runtime::type_of(buffer), runtime::format_bytes(buffer.bytes)});
    for (size_t i = 0; i < widths.size(); ++i)
      widths[i] = std::max(widths[i], rows.back()[i].size());
  }
  for (size_t row = 0; row < rows.size(); ++row) {
    const bool continues = row > 0 && uses[row].writes == uses[row - 1].writes;
    print_topic(out, continues ? "" : uses[row].writes ? "writes" : "reads");
    for (size_t i = 0; i < widths.size(); ++i)
      out << llvm::left_justify(rows[row][i], widths[i] + 2);
    out << uses[row].safety();
  }
}

}  // namespace

void Plan::append(const Plan& next) {
  llvm::StringMap<std::string> renamed;
  for (Buffer buffer : next.buffers) {
    const auto taken = [&] { return std::ranges::count(buffers, buffer.name, &Buffer::name) > 0; };
    std::string& own_name = renamed[buffer.name];
    while (buffer.kind != Buffer::Kind::Input && taken()) buffer.name += "'";
    own_name = buffer.name;
    if (!taken()) buffers.push_back(std::move(buffer));
  }
  for (Kernel kernel : next.kernels) {
    for (Access& access : kernel.accesses) access.buffer = renamed[access.buffer];
    kernels.push_back(std::move(kernel));
  }
  checks.insert(checks.end(), next.checks.begin(), next.checks.end());
  lengths.insert(lengths.end(), next.lengths.begin(), next.lengths.end());
  target = next.target;
  scratch_bytes = std::max(scratch_bytes, next.scratch_bytes);
  output_bytes += next.output_bytes;
  index_bits = std::max(index_bits, next.index_bits);
}

std::string Plan::to_string() const {
  std::string text;
  llvm::raw_string_ostream out(text);
  out << printable(name) << " on " << target << ": " << runtime::totals_of(*this);
  const auto uses = runtime::uses_of(*this);
  const auto print_calls = [&](size_t position) {
    for (const LibraryCall& call : library_calls) {
      if (call.position == position) out << "\n  " << printable(runtime::words_of(call));
    }
  };
  for (size_t i = 0; i < kernels.size(); ++i) {
    print_calls(i);
    out << "\n  " << i + 1 << ". " << kernels[i].name;
    for (const runtime::Fact& fact : runtime::facts_of(kernels[i])) {
      print_topic(out, fact.topic);
      out << printable(fact.text);
    }
    print_uses(out, *this, uses[i]);
  }
  print_calls(kernels.size());
  for (const std::string& length : lengths) out << "\n  size from data, " << printable(length);
  out << (checks.empty() ? "\n  no run-time bounds check" : "\n  run-time bounds checks:");
  for (const std::string& check : checks) out << "\n     " << printable(check);
  return text;
}

}  // namespace detfuse

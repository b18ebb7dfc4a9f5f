#include "runtime/explain/plan_words.h"

#include <llvm/ADT/StringExtras.h>
#include <llvm/ADT/StringMap.h>
#include <llvm/Support/ConvertUTF.h>
#include <llvm/Support/Path.h>
#include <llvm/Support/Unicode.h>
#include <llvm/Support/raw_ostream.h>

#include "runtime/support/format.h"

namespace detfuse::runtime {
namespace {

std::string counted(int64_t count, const char* noun) {
  return std::to_string(count) + " " + noun + (count == 1 ? "" : "s");
}

/// "model.py:3-5, 9; boxes.py:12". The lines are in order.
std::string places_of(const std::vector<SourceLine>& lines) {
  const auto follows = [&](size_t i) {
    return i > 0 && i < lines.size() && lines[i].file == lines[i - 1].file &&
           lines[i].line - 1 <= lines[i - 1].line;
  };
  std::string text;
  int first = 0;
  for (size_t i = 0; i < lines.size(); ++i) {
    if (!follows(i)) {
      const bool same_file = i > 0 && lines[i].file == lines[i - 1].file;
      if (i > 0) text += same_file ? ", " : "; ";
      if (!same_file) text += llvm::sys::path::filename(lines[i].file).str() + ":";
      first = lines[i].line;
      text += std::to_string(first);
    }
    if (!follows(i + 1) && lines[i].line != first) text += "-" + std::to_string(lines[i].line);
  }
  return text;
}

}  // namespace

std::string printable(std::string_view text) {
  std::string result;
  const auto* next = reinterpret_cast<const llvm::UTF8*>(text.data());
  for (const llvm::UTF8* const end = next + text.size(); next != end;) {
    const llvm::UTF8* const start = next;
    llvm::UTF32 character = 0;
    const bool valid = llvm::convertUTF8Sequence(&next, end, &character, llvm::strictConversion) ==
                       llvm::conversionOK;
    if (!valid) next = start + 1;
    if (valid && llvm::sys::unicode::isPrintable(static_cast<int>(character))) {
      result.append(start, next);
    } else {
      result += '?';
    }
  }
  return result;
}

std::string escaped(std::string_view text) {
  std::string result;
  llvm::raw_string_ostream out(result);
  llvm::printHTMLEscaped(printable(text), out);
  return result;
}

std::string totals_of(const Plan& plan) {
  return counted(std::ssize(plan.kernels), "kernel") + ", " + format_bytes(plan.output_bytes) +
         " of outputs, " + format_bytes(plan.scratch_bytes) + " of scratch, " +
         std::to_string(plan.index_bits) + "-bit indices";
}

std::string words_of(const Plan::LibraryCall& call) {
  const std::string place = call.lines.empty() ? "" : " (" + places_of(call.lines) + ")";
  return "PyTorch runs " + call.op + place + ", since " + call.reason;
}

std::vector<std::string> library_calls_of(const Plan& plan) {
  std::vector<std::string> calls;
  for (const Plan::LibraryCall& call : plan.library_calls) {
    calls.push_back("after " + counted(static_cast<int64_t>(call.position), "kernel") + ", " +
                    words_of(call));
  }
  return calls;
}

std::string type_of(const Plan::Buffer& buffer) {
  const auto sizes = llvm::map_range(buffer.shape, [](int64_t n) { return std::to_string(n); });
  return std::string(name_of(buffer.dtype)) + "[" + llvm::join(sizes, ", ") + "]";
}

std::vector<Fact> facts_of(const Plan::Kernel& kernel) {
  std::string schedule = kernel.schedule + "; " + counted(kernel.blocks, "block");
  if (kernel.threads > 1) schedule += " of " + counted(kernel.threads, "thread");
  std::string memory =
      format_bytes(kernel.input_bytes) + " in, " + format_bytes(kernel.output_bytes) + " out";
  if (kernel.local_bytes > 0) memory += ", " + format_bytes(kernel.local_bytes) + " in each block";

  std::vector<Fact> facts{{"ops", llvm::join(kernel.ops, ", ")},
                          {"stored", kernel.reason},
                          {"schedule", schedule},
                          {"memory", memory}};
  if (!kernel.lines.empty()) facts.insert(facts.begin() + 1, {"lines", places_of(kernel.lines)});
  return facts;
}

std::vector<std::vector<Use>> uses_of(const Plan& plan) {
  llvm::StringMap<size_t> places;
  for (size_t i = 0; i < plan.buffers.size(); ++i) places[plan.buffers[i].name] = i;
  std::vector<std::vector<Use>> all;
  for (const Plan::Kernel& kernel : plan.kernels) {
    std::vector<Use>& uses = all.emplace_back();
    for (const Plan::Access& access : kernel.accesses) {
      const size_t buffer = places.lookup(access.buffer);
      auto use = std::ranges::find(uses, buffer, &Use::buffer);
      if (use == uses.end()) use = uses.insert(use, {buffer, access.writes});
      (access.guarded ? use->guarded : use->proved) = true;
    }
  }
  return all;
}

}  // namespace detfuse::runtime

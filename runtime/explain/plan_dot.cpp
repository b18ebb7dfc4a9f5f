#include <llvm/ADT/StringExtras.h>
#include <llvm/Support/raw_ostream.h>

#include "runtime/explain/plan.h"
#include "runtime/explain/plan_words.h"
#include "runtime/support/format.h"

namespace detfuse {
namespace {

using Kind = Plan::Buffer::Kind;

constexpr size_t kColumns = 44;
/// Graphviz refuses long strings, and no one would read them.
constexpr size_t kMaxCharacters = 8 * kColumns;
constexpr const char* kGrey = "#5f6b7a";
constexpr const char* kOrange = "#c2410c";
constexpr const char* kBreak = R"(<br align="left"/>)";

/// Users' text inside a label of the kind that is like HTML, where a backslash escapes too.
std::string label(llvm::StringRef text) {
  const std::string whole =
      text.size() > kMaxCharacters ? text.take_front(kMaxCharacters).str() + "..." : text.str();
  std::string result;
  for (const char c : runtime::escaped(whole)) result.append(c == '\\' ? 2 : 1, c);
  // Graphviz takes an element with no text to be an error.
  return llvm::StringRef(result).trim().empty() ? "&nbsp;" : result;
}

/// The same, broken into lines between words.
std::string paragraph(llvm::StringRef text) {
  std::string result;
  llvm::StringRef rest = text.take_front(kMaxCharacters);
  while (rest.size() > kColumns) {
    size_t end = rest.take_front(kColumns + 1).rfind(' ');
    if (end == llvm::StringRef::npos) end = rest.find(' ');
    if (end == llvm::StringRef::npos) break;
    result += label(rest.take_front(end)) + kBreak;
    rest = rest.drop_front(end + 1);
  }
  return result + label(rest) + (text.size() > kMaxCharacters ? "..." : "") + kBreak;
}

std::string grey(const std::string& text) {
  return std::string("<font color=\"") + kGrey + "\">" + text + "</font>";
}

const char* colour_of(Kind kind) {
  switch (kind) {
    case Kind::Input: return "#dcfce7";
    case Kind::Output: return "#fef08a";
    case Kind::Scratch: return "#f1f5f9";
    case Kind::Report: return "#ffedd5";
  }
  return "";
}

void print_title(llvm::raw_ostream& out, const Plan& plan) {
  out << "  label=<<font point-size=\"14\"><b>" << label(plan.name) << "</b> on "
      << label(plan.target) << "</font>" << kBreak << runtime::totals_of(plan) << kBreak;
  const auto print_some = [&](const char* prefix, const std::vector<std::string>& items) {
    constexpr size_t kMost = 8;
    for (const std::string& item : llvm::ArrayRef<std::string>(items).take_front(kMost)) {
      out << prefix << label(item) << kBreak;
    }
    if (items.size() > kMost) out << "and " << items.size() - kMost << " more" << kBreak;
  };
  print_some("", runtime::library_calls_of(plan));
  print_some("size from data, ", plan.lengths);
  print_some("run-time bounds check, ", plan.checks);
  out << grey("A grey arrow is an access that is proved to be in range.") << kBreak << "&nbsp;>;\n";
}

void print_buffer(llvm::raw_ostream& out, size_t number, const Plan::Buffer& buffer) {
  out << "  buffer" << number << " [shape=box, style=\"rounded,filled\", fillcolor=\""
      << colour_of(buffer.kind) << "\", label=<<b>" << label(buffer.name) << "</b><br/>"
      << runtime::type_of(buffer) << "<br/>" << grey(runtime::format_bytes(buffer.bytes))
      << ">];\n";
}

void print_kernel(llvm::raw_ostream& out, size_t number, const Plan::Kernel& kernel) {
  out << "  kernel" << number
      << R"( [shape=plain, label=<<table border="1" cellborder="0" cellspacing="0" cellpadding="2")"
      << R"( color="#1e3a8a" bgcolor="white">)"
      << "\n    "
      << R"(<tr><td colspan="2" align="left" bgcolor="#1e3a8a" cellpadding="4"><font color="white"><b>)"
      << number << ". " << label(kernel.name) << "</b></font></td></tr>\n";
  for (const runtime::Fact& fact : runtime::facts_of(kernel)) {
    out << R"(    <tr><td align="right" valign="top">)" << grey(fact.topic)
        << R"(</td><td align="left">)" << paragraph(fact.text) << "</td></tr>\n";
  }
  out << "  </table>>];\n";
}

void print_use(llvm::raw_ostream& out, size_t kernel, const runtime::Use& use) {
  std::string from = "buffer" + std::to_string(use.buffer);
  std::string to = "kernel" + std::to_string(kernel);
  if (use.writes) std::swap(from, to);
  out << "  " << from << " -> " << to;
  if (use.guarded) {
    out << " [color=\"" << kOrange << "\", fontcolor=\"" << kOrange << "\", penwidth=2, label=\" "
        << use.safety() << "\"]";
  }
  out << ";\n";
}

}  // namespace

std::string Plan::to_dot() const {
  std::string text;
  llvm::raw_string_ostream out(text);
  const char* font = R"(fontname="Helvetica", fontsize=10)";
  out << "digraph plan {\n"
      << "  graph [" << font << ", labelloc=t, labeljust=l, pad=0.2, nodesep=0.25, ranksep=0.25];\n"
      << "  node [" << font << ", color=\"" << kGrey << "\"];\n"
      << "  edge [" << font << ", color=\"" << kGrey << "\", arrowsize=0.7];\n";
  print_title(out, *this);
  for (size_t i = 0; i < buffers.size(); ++i) print_buffer(out, i, buffers[i]);
  const auto uses = runtime::uses_of(*this);
  for (size_t i = 0; i < kernels.size(); ++i) {
    print_kernel(out, i + 1, kernels[i]);
    for (const runtime::Use& use : uses[i]) print_use(out, i + 1, use);
  }
  out << "}\n";
  return text;
}

}  // namespace detfuse

#include <llvm/Support/raw_ostream.h>

#include "runtime/explain/plan.h"
#include "runtime/explain/plan_words.h"
#include "runtime/support/format.h"

namespace detfuse {

using runtime::escaped;

namespace {

// Notebooks drop style sheets from untrusted pages, and have themes of their own: so no colours.
constexpr const char* kCell = R"(<td style="text-align: left; vertical-align: top">)";

void print_uses(llvm::raw_ostream& out, const Plan& plan, const std::vector<runtime::Use>& uses,
                bool writes) {
  out << kCell;
  for (const runtime::Use& use : uses) {
    if (use.writes != writes) continue;
    const Plan::Buffer& buffer = plan.buffers[use.buffer];
    const char* tag = use.guarded ? "strong" : "span";
    out << "<div><code>" << escaped(buffer.name) << "</code> " << runtime::type_of(buffer) << ", "
        << runtime::format_bytes(buffer.bytes) << ", <" << tag << ">" << use.safety() << "</" << tag
        << "></div>";
  }
  out << "</td>";
}

void print_list(llvm::raw_ostream& out, const char* title, const std::vector<std::string>& items) {
  if (items.empty()) return;
  out << "<p>" << title << ":</p><ul>";
  for (const std::string& item : items) out << "<li>" << escaped(item) << "</li>";
  out << "</ul>\n";
}

}  // namespace

std::string Plan::to_html() const {
  std::string text;
  llvm::raw_string_ostream out(text);
  out << "<div>\n<p><strong>" << escaped(name) << "</strong> on " << escaped(target) << ": "
      << runtime::totals_of(*this) << "</p>\n<table>\n<thead><tr>";
  for (const char* heading : {"", "Kernel", "Reads", "Writes"}) {
    out << R"(<th style="text-align: left">)" << heading << "</th>";
  }
  out << "</tr></thead>\n<tbody>\n";
  const auto uses = runtime::uses_of(*this);
  for (size_t i = 0; i < kernels.size(); ++i) {
    out << "<tr>" << kCell << i + 1 << "</td>" << kCell << "<code>" << escaped(kernels[i].name)
        << "</code>";
    for (const runtime::Fact& fact : runtime::facts_of(kernels[i])) {
      out << "<div><em>" << fact.topic << ":</em> " << escaped(fact.text) << "</div>";
    }
    out << "</td>";
    print_uses(out, *this, uses[i], false);
    print_uses(out, *this, uses[i], true);
    out << "</tr>\n";
  }
  out << "</tbody>\n</table>\n";
  print_list(out, "Not fused", runtime::library_calls_of(*this));
  print_list(out, "Sizes from data", lengths);
  print_list(out, "Run-time bounds checks", checks);
  if (checks.empty()) out << "<p>No run-time bounds check.</p>\n";
  out << "</div>\n";
  return text;
}

}  // namespace detfuse

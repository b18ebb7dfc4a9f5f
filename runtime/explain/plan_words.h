#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "runtime/explain/plan.h"

/// The phrases that a plan's text, picture and table have in common.
namespace detfuse::runtime {

/// Users' text as one line of valid UTF-8 with no control characters.
std::string printable(std::string_view text);
/// The same, as the content of an element or an attribute in HTML or XML.
std::string escaped(std::string_view text);

/// "2 kernels, 3.0 MiB of outputs, ...".
std::string totals_of(const Plan& plan);
/// "float32[2, 3]".
std::string type_of(const Plan::Buffer& buffer);

struct Fact {
  const char* topic;
  std::string text;
};
/// All about a kernel but its name and its accesses.
std::vector<Fact> facts_of(const Plan::Kernel& kernel);

/// A buffer that a kernel uses. Reads of one that are partly proved and partly guarded are one use.
struct Use {
  /// In the plan's `buffers`.
  size_t buffer = 0;
  bool writes = false;
  bool proved = false;
  bool guarded = false;

  const char* safety() const { return !guarded ? "proved" : proved ? "partly guarded" : "guarded"; }
};
/// For each kernel.
std::vector<std::vector<Use>> uses_of(const Plan& plan);

/// What runs, where the user's code has it, and why. `library_calls_of` also says when.
std::string words_of(const Plan::LibraryCall& call);
std::vector<std::string> library_calls_of(const Plan& plan);

}  // namespace detfuse::runtime

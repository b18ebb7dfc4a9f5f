#include <sys/time.h>

#include "csrc/saved/function.h"
#include "tests/cpp/support/arrays.h"
#include "tests/cpp/support/guard_pages.h"
#include "tests/fuzz/changed_file.h"
#include "tests/fuzz/child.h"
#include "tests/fuzz/subjects.h"

namespace detfuse::fuzz {
namespace {

constexpr int64_t kMostExampleElements = 1 << 16;
constexpr size_t kMostAllocatedBytes = 16 << 20;
/// A file may ask for any amount of arithmetic, so a call that takes longer is only given up.
constexpr int kMostRunSeconds = 2;

class BoundedPages : public test::GuardPages {
 public:
  using GuardPages::GuardPages;
  std::shared_ptr<void> allocate(size_t bytes, Device device, Stream stream) override {
    return bytes > kMostAllocatedBytes ? nullptr : GuardPages::allocate(bytes, device, stream);
  }
};

/// Whether `action` ends with no error. Any error but a bug is a fair answer to a changed file.
bool is_accepted(const std::function<void()>& action) {
  try {
    action();
    return true;
  } catch (const InternalError& error) {
    throw Mismatch{"an internal error", error.what()};
  } catch (const Error&) {
    return false;
  }
}

/// Gives the examples elements. False if they are too large for that.
bool fill(std::vector<Argument>& examples, double reach) {
  bool fits = true;
  test::reseed(0);
  test::for_each_array(examples, [&](Array& array) {
    fits = fits && array.numel() <= kMostExampleElements;
    if (fits) array = test::random(array.shape(), reach > 3 ? -reach : 0, reach, array.dtype());
  });
  return fits;
}

std::string run_guarded(const Function::Bound& bound, test::Flush flush) {
  Fields outcome;
  const auto job = [&](uint64_t) -> Fields {
    const itimerval limit{.it_value = {.tv_sec = kMostRunSeconds}};
    setitimer(ITIMER_PROF, &limit, nullptr);
    BoundedPages pages(flush);
    try {
      const auto call = [&] { bound.pipeline(pages.copy(bound.arguments), {.allocator = &pages}); };
      return {is_accepted(call) ? "ran" : "raised in its call"};
    } catch (const Mismatch& mismatch) {
      return {mismatch.kind, mismatch.detail};
    }
  };
  const std::string death =
      run_in_child(1, job, [&](const Fields& fields) { return outcome = fields, true; });
  if (death == kHang) return "given up";
  if (!death.empty()) throw Mismatch{death + " in its call", ""};
  if (outcome.size() > 1) throw Mismatch{outcome[0], outcome[1]};
  return outcome[0];
}

struct FileCase {
  explicit FileCase(Choices& choices)
      : flush(choices.pick({test::Flush::Start, test::Flush::End})),
        reach(choices.pick({3.0, 3.0, 40.0, 1e10})),
        target(choices.one_in(4) ? "sm_90" : "cpu"),
        file(changed_file(choices)) {}

  test::Flush flush;
  /// Of the arguments' elements.
  double reach;
  std::string_view target;
  ChangedFile file;
};

void examine_file(Choices& choices, Features& features) {
  const FileCase given(choices);

  std::optional<Function> function;
  if (!is_accepted([&] { function = Function::from_bytes(given.file.bytes); })) {
    features.insert("refused");
    return;
  }
  std::vector<Argument> arguments = function->examples();
  const bool can_run = fill(arguments, given.reach) && given.target == "cpu";
  Plan plan;
  if (!is_accepted([&] { plan = function->explain(arguments, given.target); })) {
    features.insert("refused by the compiler");
    return;
  }
  for (const auto& kernel : plan.kernels) {
    if (kernel.source.find(kInjected) != std::string::npos) {
      throw Mismatch{"a file's text in generated source", kernel.source};
    }
  }
  features.insert(can_run ? run_guarded(function->bind(arguments), given.flush) : "only compiled");
}

}  // namespace

Subject saved_files() {
  const auto describe = [](Choices& choices) { return FileCase(choices).file.text + "\n"; };
  return {"files", 1, 4, describe, examine_file};
}

}  // namespace detfuse::fuzz

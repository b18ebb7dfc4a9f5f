#pragma once

#include <functional>
#include <iosfwd>
#include <map>
#include <set>

#include "tests/fuzz/recipe.h"

/// Running many recipes. All that they build or run happens in child processes, so a crash or a
/// hang is one more failure. The calling process must not have used CUDA.
namespace detfuse::fuzz {

/// What a recipe has exercised, for the report.
using Features = std::set<std::string>;

/// Thrown for a failure. A smaller recipe shows the same failure if it has the same `kind`.
struct Mismatch {
  std::string kind;
  std::string detail;
};

/// Something to fuzz.
struct Subject {
  /// As `./dev fuzz --target` takes it.
  std::string name;
  size_t least_steps = 1;
  size_t most_steps = 1;
  /// Builds what the choices say, and gives it as text.
  std::function<std::string(Choices&)> describe;
  /// Builds it and tests it. Anything that this throws is a failure.
  std::function<void(Choices&, Features&)> examine;
};

struct Failure {
  uint64_t seed = 0;
  /// Shrunk.
  Recipe recipe;
  Mismatch mismatch;
};

struct Report {
  uint64_t passed = 0;
  std::vector<Failure> failures;
  /// How many of those that passed had each.
  std::map<std::string, uint64_t> features;
};

struct CampaignOptions {
  uint64_t first = 0;
  uint64_t count = 0;
  uint64_t shrink_attempts = 300;
  /// It stops at this many.
  size_t most_failures = 5;
};

/// Examines one recipe for each seed. Progress goes to `log`, as does each failure, with what its
/// shrunk recipe builds and the command that runs it again.
Report run_campaign(const Subject& subject, const CampaignOptions& options, std::ostream& log);

/// Examines one recipe, shows it and any failure on `log`, and says whether it passed.
bool replay(const Subject& subject, const Recipe& recipe, std::ostream& log);

}  // namespace detfuse::fuzz

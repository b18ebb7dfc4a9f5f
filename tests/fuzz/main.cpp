#include <getopt.h>

#include <cstdlib>
#include <iomanip>
#include <iostream>
#include <optional>

#include "ir/support/verification.h"
#include "tests/double/client.h"
#include "tests/fuzz/subjects.h"

namespace detfuse::fuzz {
namespace {

constexpr const char* kUsage = R"(usage: ./dev fuzz [OPTION...]

  --target NAME  cpu, cuda, files, gradients or prover; by default each in turn
  --first SEED   the first seed; by default 0
  --count N      how many seeds; by default a few minutes' worth
  --shrink N     the most attempts to shrink each failure; by default 300
  --recipe TEXT  show and run the one case that a failure has named, on its target
)";

uint64_t whole_number(const std::string& text) {
  if (text.empty() || text.size() > 18 || text.find_first_not_of("0123456789") != std::string::npos)
    throw std::invalid_argument("expected a whole number, got '" + text + "'");
  return std::stoull(text);
}

bool run(const Subject& subject, const CampaignOptions& options) {
  const Report report = run_campaign(subject, options, std::cout);
  for (const auto& [feature, count] : report.features) {
    std::cout << std::setw(8) << count << "  " << feature << "\n";
  }
  std::cout << subject.name << ": from seed " << options.first << ", " << report.passed
            << " passed and " << report.failures.size() << " failed" << std::endl;
  return report.failures.empty();
}

int run(int argc, char** argv) {
  std::string target;
  std::string recipe;
  CampaignOptions options;
  std::optional<uint64_t> count;
  const option known[] = {{"target", 1, nullptr, 't'},
                          {"first", 1, nullptr, 'f'},
                          {"count", 1, nullptr, 'c'},
                          {"shrink", 1, nullptr, 's'},
                          {"recipe", 1, nullptr, 'r'},
                          {"help", 0, nullptr, 'h'},
                          {}};
  for (int letter = 0; (letter = getopt_long(argc, argv, "h", known, nullptr)) != -1;) {
    switch (letter) {
      case 't': target = optarg; break;
      case 'f': options.first = whole_number(optarg); break;
      case 'c': count = whole_number(optarg); break;
      case 's': options.shrink_attempts = whole_number(optarg); break;
      case 'r': recipe = optarg; break;
      case 'h': std::cout << kUsage; return 0;
      default: throw std::invalid_argument("bad option");
    }
  }
  if (optind < argc) throw std::invalid_argument(std::string("unexpected ") + argv[optind]);
  if (!recipe.empty() && target.empty()) throw std::invalid_argument("--recipe needs --target");

  std::vector<std::pair<Subject, uint64_t>> subjects{{index_arithmetic(), 50'000},
                                                     {gradients(), 5000},
                                                     {saved_files(), 20'000},
                                                     {programs_on(Device::cpu()), 2000},
                                                     {programs_on(Device::cuda()), 200}};
  std::erase_if(subjects, [&](const auto& s) { return !target.empty() && s.first.name != target; });
  if (subjects.empty()) throw std::invalid_argument("there is no target '" + target + "'");
  if (!recipe.empty()) return replay(subjects[0].first, parse_recipe(recipe), std::cout) ? 0 : 1;
  bool passed = true;
  for (const auto& [subject, usual] : subjects) {
    options.count = count.value_or(usual);
    passed = run(subject, options) && passed;
  }
  return passed ? 0 : 1;
}

}  // namespace
}  // namespace detfuse::fuzz

int main(int argc, char** argv) {
  cudouble::load_unless_gpu();
  // Random kernels would push the user's own out of the cache, and few of them recur.
  setenv("DETFUSE_CACHE_DIR", DETFUSE_FUZZ_CACHE_DIR, /*replace=*/0);
  setenv("DETFUSE_CACHE_MB", "16", /*replace=*/0);
  detfuse::ir::verify_passes(true);
  try {
    return detfuse::fuzz::run(argc, argv);
  } catch (const std::invalid_argument& error) {
    std::cerr << "fuzz: " << error.what() << "\n" << detfuse::fuzz::kUsage;
    return 2;
  }
}

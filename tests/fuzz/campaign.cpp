#include "tests/fuzz/campaign.h"

#include <optional>
#include <ostream>

#include "tests/fuzz/child.h"
#include "tests/fuzz/shrink.h"

namespace detfuse::fuzz {
namespace {

/// A child takes this many recipes, since the driver double never unloads a kernel's host code.
constexpr uint64_t kBatch = 250;

/// The kind of failure, or "" for none; and then its detail, or the features.
Fields examined(const Subject& subject, const Recipe& recipe) {
  try {
    Choices choices(recipe);
    Features features{""};
    subject.examine(choices, features);
    return {features.begin(), features.end()};
  } catch (const Mismatch& mismatch) {
    return {mismatch.kind, mismatch.detail};
  } catch (const std::exception& error) {
    return {"an exception", error.what()};
  }
}

/// What `job` gives, or else how its process died.
Fields in_child(const std::function<Fields()>& job) {
  Fields result;
  const std::string death = run_in_child(
      1, [&](uint64_t) { return job(); },
      [&](const Fields& fields) { return result = fields, true; });
  return death.empty() ? result : Fields{death, ""};
}

std::optional<Mismatch> failure_of(const Subject& subject, const Recipe& recipe) {
  const Fields fields = in_child([&] { return examined(subject, recipe); });
  return fields[0].empty() ? std::nullopt : std::optional(Mismatch{fields[0], fields[1]});
}

/// The least recipe with the same meaning, and what it builds.
std::pair<Recipe, std::string> built(const Subject& subject, const Recipe& recipe) {
  const Fields fields = in_child([&] {
    Choices choices(recipe);
    std::string text;
    try {
      text = subject.describe(choices);
    } catch (const std::exception& error) {
      text = std::string("building it throws: ") + error.what() + "\n";
    }
    return Fields{"", to_string(choices.used()), text};
  });
  if (!fields[0].empty()) return {recipe, "building it gives " + fields[0] + "\n"};
  return {parse_recipe(fields[1]), fields[2]};
}

Failure shrunk(const Subject& subject, Failure failure, uint64_t attempts) {
  const auto fails = [&](const Recipe& candidate) {
    const std::optional<Mismatch> found = failure_of(subject, candidate);
    if (!found || found->kind != failure.mismatch.kind) return false;
    failure.mismatch = *found;
    return true;
  };
  // Each attempt that hangs too takes a minute.
  if (failure.mismatch.kind == kHang) attempts /= 30;
  const Recipe least = shrink(built(subject, failure.recipe).first, fails, attempts);
  failure.recipe = built(subject, least).first;
  return failure;
}

void show(const Subject& subject, const Recipe& recipe, const std::optional<Mismatch>& mismatch,
          std::ostream& log) {
  log << built(subject, recipe).second;
  if (!mismatch) return;
  log << "FAILED with " << mismatch->kind << ": " << mismatch->detail << "\n"
      << "Run it again: ./dev fuzz --target " << subject.name << " --recipe " << to_string(recipe)
      << "\n"
      << std::endl;
}

}  // namespace

Report run_campaign(const Subject& subject, const CampaignOptions& options, std::ostream& log) {
  const auto recipe_for = [&](uint64_t seed) {
    return random_recipe(seed, subject.least_steps, subject.most_steps);
  };
  Report report;
  const uint64_t end = options.first + options.count;
  for (uint64_t seed = options.first;
       seed < end && report.failures.size() < options.most_failures;) {
    std::optional<Mismatch> mismatch;
    const auto job = [&, first = seed](uint64_t i) {
      return examined(subject, recipe_for(first + i));
    };
    const std::string death =
        run_in_child(std::min(kBatch, end - seed), job, [&](const Fields& fields) {
          if (!fields[0].empty()) return mismatch = {fields[0], fields[1]}, false;
          for (size_t i = 1; i < fields.size(); ++i) ++report.features[fields[i]];
          ++report.passed;
          ++seed;
          return true;
        });
    if (!death.empty()) mismatch = {death, ""};
    if (!mismatch) {
      log << subject.name << ": " << seed - options.first << " of " << options.count << std::endl;
      continue;
    }
    log << subject.name << ": seed " << seed << " fails with " << mismatch->kind << std::endl;
    const Failure& failure = report.failures.emplace_back(
        shrunk(subject, {seed, recipe_for(seed), *mismatch}, options.shrink_attempts));
    show(subject, failure.recipe, failure.mismatch, log);
    ++seed;
  }
  return report;
}

bool replay(const Subject& subject, const Recipe& recipe, std::ostream& log) {
  const std::optional<Mismatch> mismatch = failure_of(subject, recipe);
  show(subject, recipe, mismatch, log);
  return !mismatch;
}

}  // namespace detfuse::fuzz

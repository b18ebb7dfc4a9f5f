// A slice of each target of ./dev fuzz, and tests of the fuzzer's own parts. Nothing here may use
// CUDA, since the children that do are forked from this process.

#include <gmock/gmock.h>
#include <unistd.h>

#include <csignal>
#include <sstream>

#include "csrc/detfuse.h"
#include "ir/core/builder.h"
#include "scheduler/analysis/audit.h"
#include "tests/cpp/support/arrays.h"
#include "tests/cpp/support/guard_pages.h"
#include "tests/cpp/support/interpreter.h"
#include "tests/cpp/support/rounding.h"
#include "tests/fuzz/child.h"
#include "tests/fuzz/generator.h"
#include "tests/fuzz/shrink.h"
#include "tests/fuzz/subjects.h"

namespace detfuse::fuzz {
namespace {

using test::floats;
using testing::ElementsAre;
using testing::HasSubstr;

/// Gives how many had `feature`.
uint64_t passing(const Subject& subject, uint64_t count, const std::string& feature) {
  std::ostringstream log;
  Report report = run_campaign(subject, {.count = count, .most_failures = 1}, log);
  EXPECT_EQ(report.passed, count) << log.str();
  return report.features[feature];
}

TEST(RandomPrograms, AgreeWithTheInterpreterOnTheCpu) {
  EXPECT_GT(passing(programs_on(Device::cpu()), 250, "compared bit for bit"), 150);
}

TEST(RandomPrograms, AgreeWithTheInterpreterOnCuda) {
  EXPECT_GT(passing(programs_on(Device::cuda()), 25, "compared bit for bit"), 12);
}

TEST(RandomPrograms, HaveGradientsThatMatchDifferences) {
  EXPECT_GT(passing(gradients(), 200, "compared with differences"), 80);
}

TEST(RandomIndices, ContradictNothingThatRangeAnalysisSays) {
  EXPECT_GT(passing(index_arithmetic(), 3000, "a proof"), 1000);
}

TEST(ChangedFiles, AreRefusedOrRunSafely) { EXPECT_GT(passing(saved_files(), 300, "ran"), 20); }

TEST(Recipes, SurviveTheirText) {
  const Recipe recipe = random_recipe(7, 1, 4);
  EXPECT_EQ(parse_recipe(to_string(recipe)), recipe);
  for (const char* bad : {"", "1..2", "1/", "-1", "1,2", "4294967296"}) {
    EXPECT_THROW(parse_recipe(bad), std::invalid_argument) << bad;
  }
}

TEST(Recipes, BuildTheSameProgramInTheirLeastForm) {
  for (uint64_t seed = 0; seed < 20; ++seed) {
    Choices first(random_recipe(seed, 1, 4));
    const std::string program = to_string(generate(first));
    Choices second(first.used());
    EXPECT_EQ(to_string(generate(second)), program);
  }
}

TEST(Shrinking, DropsStepsAndFindsTheLeastNumber) {
  const auto fails = [](const Recipe& recipe) {
    return std::ranges::any_of(recipe,
                               [](const auto& row) { return row.size() > 1 && row[1] >= 37; });
  };
  const Recipe least = shrink({{5, 6, 7}, {1, 2}, {9, 1000, 4, 4}, {3}}, fails, 1000);
  EXPECT_EQ(least, (Recipe{{}, {0, 37}}));
}

TEST(Shrinking, KeepsToItsAttempts) {
  int attempts = 0;
  shrink(
      random_recipe(0, 4, 4), [&](const Recipe&) { return ++attempts % 2 == 0; }, 25);
  EXPECT_EQ(attempts, 25);
}

TEST(Shrinking, LeavesOneStepOnOneElement) {
  // As if every scan were miscompiled.
  Subject subject = programs_on(Device::cpu());
  subject.least_steps = subject.most_steps;
  subject.examine = [](Choices& choices, Features&) {
    if (std::ranges::count(generate(choices).steps, "cumsum") > 0)
      throw Mismatch{"a wrong scan", "planted"};
  };
  std::ostringstream log;
  const Report report = run_campaign(subject, {.count = 200, .most_failures = 1}, log);
  ASSERT_EQ(report.failures.size(), 1);
  const Recipe& recipe = report.failures[0].recipe;
  Choices choices(recipe);
  const Case least = generate(choices);
  EXPECT_THAT(least.steps, ElementsAre("cumsum"));
  EXPECT_EQ(std::get<Array>(least.arguments[0]).numel(), 1);
  EXPECT_THAT(log.str(), HasSubstr(to_string(least)));
  EXPECT_THAT(log.str(), HasSubstr("./dev fuzz --target cpu --recipe " + to_string(recipe) + "\n"));
  EXPECT_FALSE(replay(subject, recipe, log));
}

TEST(Campaigns, SurviveACrashAndNameItsSeed) {
  const uint32_t fatal = random_recipe(12, 1, 1)[0][0];
  const auto crashes = [=](Choices& choices) { return choices.between(0, UINT32_MAX) == fatal; };
  const Subject subject{"crashing", 1, 1, [=](Choices& c) { return std::to_string(crashes(c)); },
                        [=](Choices& c, Features&) {
                          if (crashes(c)) std::raise(SIGKILL);
                        }};
  std::ostringstream log;
  const Report report = run_campaign(subject, {.first = 10, .count = 5, .shrink_attempts = 5}, log);
  EXPECT_EQ(report.passed, 4);
  ASSERT_EQ(report.failures.size(), 1);
  EXPECT_THAT(log.str(), HasSubstr("seed 12 fails with a crash"));
}

/// Whether `action` ends the process.
bool is_fatal(const std::function<void()>& action) {
  const auto job = [&](uint64_t) {
    close(STDERR_FILENO);
    action();
    return Fields();
  };
  return !run_in_child(1, job, [](const Fields&) { return true; }).empty();
}

TEST(GuardPages, CatchAnAccessJustOutsideAnInputOrABlock) {
  using test::Flush;
  const auto read = [](Flush flush, int at) {
    return is_fatal([=] {
      const auto copies = test::GuardPages(flush).copy({floats({3}, {1, 2, 3})});
      [[maybe_unused]] const float x =
          static_cast<volatile float*>(std::get<Array>(copies[0]).data())[at];
    });
  };
  const auto write = [](Flush flush, int at) {
    return is_fatal(
        [=] { static_cast<char*>(test::GuardPages(flush).allocate(10, {}, {}).get())[at] = 1; });
  };
  EXPECT_TRUE(read(Flush::Start, -1));
  EXPECT_TRUE(read(Flush::End, 3));
  EXPECT_FALSE(read(Flush::End, 2));
  EXPECT_TRUE(write(Flush::Start, -1));
  EXPECT_TRUE(write(Flush::End, 10));
  EXPECT_FALSE(write(Flush::End, 9));
}

TEST(Audits, CatchAProvedAccessThatLeavesItsAxisButNotItsArray) {
  // A count that is not clamped to its capacity makes a fact false, and so a proof wrong.
  const auto run = [](bool audited, int64_t count) {
    ir::Program program;
    ir::Context& context = *program.context;
    const ir::Tensor* x = context.input("x", 0, DType::Float32, 2);
    program.parameters = {{"x", x}};
    program.counts = {{context.map("count", {}, context.integer(count)), x->shape[1]}};
    const ir::Exprs at = ir::new_axes({x->shape[0] - 1, program.count_symbol(0)});
    program.outputs = {context.map("copy", at, ir::load(context, x, at))};
    return is_fatal([&] {
      scheduler::audit_proofs(audited);
      const Pipeline pipeline(program);
      pipeline({test::iota({2, 2})});
    });
  };
  EXPECT_FALSE(run(true, 2));
  EXPECT_FALSE(run(false, 3));
  EXPECT_TRUE(run(true, 3));
}

TEST(Audits, PassAnAccessThatIsProvedByItsLoopRunningWhenItDoesNotRun) {
  Graph graph;
  const Value x = graph.input("x", DType::Float32, {-1, 8});
  const Value total = reduce(graph, 0, minimum(x.size(0), 8), [&](const Value& j) {
    return load(x, {0, j});
  });
  EXPECT_FALSE(is_fatal([&] {
    scheduler::audit_proofs(true);
    graph.compile({total})({test::iota({0, 8})});
  }));
}

/// The slack of the one element that `op` makes of `values`.
double slack_after(const std::function<Value(const Value&)>& op,
                   const std::vector<double>& values) {
  Graph graph;
  const Array x = floats({std::ssize(values)}, values);
  return test::estimate(graph.program({op(graph.input_like("x", x))}), {x})[0].slacks.at(0);
}

TEST(Slack, IsZeroUnlessTheOrderOfASumCanShow) {
  const auto total = [](const Value& x) { return sum(x); };
  EXPECT_EQ(slack_after(total, {0.25, -3, 1000, 7.5}), 0);
  EXPECT_EQ(slack_after(total, {0.1, 0, 0.7}), 0);
  EXPECT_GE(slack_after(total, {0x1p24, 1, 1}), 2);
  EXPECT_LE(slack_after(total, {0x1p24, 1, 1}), 4);
  EXPECT_EQ(slack_after(total, {3e38, 3e38, -3e38}), test::kUnknown);
}

TEST(Slack, FollowsASumThroughLaterOps) {
  const std::vector<double> tenths{0.1, 0.2, 0.7};
  const double own = slack_after([](const Value& x) { return sum(x); }, tenths);
  EXPECT_NEAR(slack_after([](const Value& x) { return sum(x) * 1024; }, tenths), 1024 * own,
              512 * own);
  EXPECT_EQ(slack_after([](const Value& x) { return sum(x) < 2; }, tenths), 0);
  EXPECT_EQ(slack_after([](const Value& x) { return sum(x) < 1; }, tenths), test::kUnknown);
  const auto indexed = [](const Value& x) { return x(to(sum(x), DType::Int64)); };
  EXPECT_THROW(slack_after(indexed, tenths), test::Undecided);
}

}  // namespace
}  // namespace detfuse::fuzz

#pragma once

#include <gmock/gmock.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cstdlib>
#include <filesystem>
#include <optional>
#include <string>

#include "ir/support/error.h"
#include "runtime/cache/kernel_cache.h"
#include "tests/cpp/support/fixture.h"

/// Runs the statement in a new process, in which no back end has been used, and then exits.
#define EXPECT_PASSES_AFRESH(statement)           \
  GTEST_FLAG_SET(death_test_style, "threadsafe"); \
  EXPECT_EXIT((statement, std::exit(testing::Test::HasFailure())), testing::ExitedWithCode(0), "")

namespace detfuse::runtime {

/// Sets an environment variable for its lifetime.
class ScopedVariable {
 public:
  ScopedVariable(const char* name, const std::string& value) : name_(name) {
    if (const char* before = std::getenv(name)) before_ = before;
    setenv(name, value.c_str(), 1);
  }
  ~ScopedVariable() { before_ ? setenv(name_, before_->c_str(), 1) : unsetenv(name_); }

 private:
  const char* name_;
  std::optional<std::string> before_;
};

/// An empty disk cache for its lifetime.
struct ScopedCache {
  ~ScopedCache() { std::filesystem::remove_all(folder); }

  const std::filesystem::path folder =
      mkdtemp((testing::TempDir() + "detfuse 'cache' $x-XXXXXX").data());
  const ScopedVariable variable{"DETFUSE_CACHE_DIR", folder};
};

/// A real toolchain that gives one image for every source, so that many kernels cost one compile.
class OneImage final : public Toolchain {
 public:
  OneImage(Toolchain& real, const KernelSource& source)
      : real_(real), image_(real.compile(source)) {}
  std::string identity() override { return "one image"; }
  std::string compile(const KernelSource&) override { return image_; }
  std::shared_ptr<const LoadedKernel> link(const std::string& name,
                                           const std::string& image) override {
    return real_.link(name, image);
  }

 private:
  Toolchain& real_;
  std::string image_;
};

/// Starts `body` in a forked child, which fails if an expectation does or if it hangs.
template <typename Body>
pid_t start_child(Body body) {
  std::fflush(nullptr);
  const pid_t child = fork();
  if (child != 0) return child;
  alarm(120);
  EXPECT_NO_THROW(body());
  std::fflush(nullptr);
  _exit(testing::Test::HasFailure());
}

inline bool child_passed(pid_t child) {
  int status = -1;
  return waitpid(child, &status, 0) == child && status == 0;
}

}  // namespace detfuse::runtime

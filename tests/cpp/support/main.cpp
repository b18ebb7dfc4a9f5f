#include <gtest/gtest.h>

#include <cstdlib>

#include "ir/support/verification.h"
#include "scheduler/analysis/audit.h"
#include "tests/double/client.h"

int main(int argc, char** argv) {
  // The double is found by its path in the build, which a copy of this program may not have.
  if (std::getenv("CUDOUBLE_DISABLE") == nullptr) cudouble::load_unless_gpu();
  // Tests keep out of the user's kernel cache, unless asked to use one.
  setenv("DETFUSE_CACHE_DIR", DETFUSE_TEST_CACHE_DIR, /*replace=*/0);
  detfuse::ir::verify_passes(true);
  detfuse::scheduler::audit_proofs(std::getenv("DETFUSE_AUDIT_PROOFS") != nullptr);
  testing::InitGoogleTest(&argc, argv);
  return RUN_ALL_TESTS();
}

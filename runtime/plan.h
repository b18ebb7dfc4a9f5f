#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace detfuse {

/// What a pipeline would do for given arguments.
struct Plan {
  struct Kernel {
    std::string name;
    /// Self-contained CUDA C++ or LLVM IR.
    std::string source;
    /// The ops that are fused into it.
    std::vector<std::string> ops;
    /// Why its results are stored, rather than computed where they are used.
    std::string reason;
    /// Its loops, tiles and vector width, in words.
    std::string schedule;
    int64_t blocks = 0;
    int threads = 1;
  };

  std::string name;
  /// "cpu" or "sm_NN".
  std::string target;
  /// One for each launch, in order.
  std::vector<Kernel> kernels;
  /// The bounds checks that could not be proved, and so are made at run time.
  std::vector<std::string> checks;
  /// The sizes that come from data, and when each is read. The rest of the plan has them at
  /// capacity.
  std::vector<std::string> lengths;
  /// The memory that a call needs besides its inputs and outputs.
  int64_t scratch_bytes = 0;
  int64_t output_bytes = 0;
  /// 32 where the sizes prove that to be enough, else 64.
  int index_bits = 32;

  std::string to_string() const;
};

}  // namespace detfuse

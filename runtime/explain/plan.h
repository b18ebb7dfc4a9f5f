#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "ir/support/dtype.h"
#include "ir/support/origin.h"

namespace detfuse {

/// What a pipeline would do for given arguments.
struct Plan {
  /// An array in the device's memory.
  struct Buffer {
    enum class Kind : uint8_t {
      Input,
      Output,
      Scratch,  ///< It passes between kernels. Those that are never alive together share memory.
      Report,   ///< A size that comes from data, or the outcome of a check.
    };
    /// No two of a plan have the same.
    std::string name;
    Kind kind = Kind::Input;
    DType dtype = DType::Float32;
    /// For a list: its length, and then the largest size of each axis among its items.
    std::vector<int64_t> shape;
    int64_t bytes = 0;
  };

  /// All of a kernel's reads, or writes, of one buffer that are safe for the same reason.
  struct Access {
    /// Its name.
    std::string buffer;
    bool writes = false;
    /// Whether the kernel tests each index. If not, they are proved to be in range.
    bool guarded = false;

    bool operator==(const Access&) const = default;
  };

  struct Kernel {
    std::string name;
    /// Self-contained CUDA C++ or LLVM IR.
    std::string source;
    /// The ops that are fused into it.
    std::vector<std::string> ops;
    /// Where the user's code has those: the innermost call of each one's origin.
    std::vector<SourceLine> lines;
    /// Why it ends where it does: why its results are stored, not computed where they are used.
    std::string reason;
    /// Its loops, tiles and vector width, in words.
    std::string schedule;
    int64_t blocks = 0;
    int threads = 1;
    /// Reads come first.
    std::vector<Access> accesses;
    /// The whole sizes of the buffers that it only reads, and of those that it writes.
    int64_t input_bytes = 0;
    int64_t output_bytes = 0;
    /// What each block has to itself: shared memory on CUDA, and stack on the CPU.
    int64_t local_bytes = 0;
  };

  /// An op that another library runs between the kernels.
  struct LibraryCall {
    std::string op;
    /// Why it is not fused.
    std::string reason;
    std::vector<SourceLine> lines;
    /// How many of the kernels run before it.
    size_t position = 0;
  };

  std::string name;
  /// "cpu" or "sm_NN".
  std::string target;
  /// One for each launch, in order.
  std::vector<Kernel> kernels;
  /// In order. A plan has them only if it was put together with `append`.
  std::vector<LibraryCall> library_calls;
  /// Those that the kernels use, in order of first use.
  std::vector<Buffer> buffers;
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

  /// Adds the plan of a pipeline that runs next. Inputs of one name are taken to be one buffer.
  void append(const Plan& next);

  std::string to_string() const;
  /// The kernels, and the buffers between them, in Graphviz's language.
  std::string to_dot() const;
  /// A table, as a fragment of a page.
  std::string to_html() const;
};

}  // namespace detfuse

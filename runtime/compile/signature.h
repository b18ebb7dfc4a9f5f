#pragma once

#include <optional>
#include <span>

#include "ir/analysis/tape.h"
#include "ir/core/program.h"
#include "runtime/compile/argument.h"

/// The first step of a call: testing its arguments' types, ranks and sizes against the program.
namespace detfuse::runtime {

using Arguments = std::span<const Argument>;

/// The arrays of an argument: none for a scalar.
std::span<const Array> arrays_of(const Argument& argument);

using TapeValues = llvm::SmallVector<ir::Number, 256>;

/// What `tape` gives for arguments that fit the signature. Counts beyond those given are 0.
TapeValues evaluate(const ir::Tape& tape, Arguments arguments,
                    std::span<const int64_t> counts = {});

/// What a program asks of its arguments. It does not need the program's context once it is built.
class Signature {
 public:
  explicit Signature(const ir::Program& program);

  bool accepts(Arguments arguments) const;
  /// Throws the reason why `accepts` would be false.
  void check(Arguments arguments) const;
  /// Throws ShapeError if a requirement on the first counts, which are these, is not met.
  void check_counts(Arguments arguments, std::span<const int64_t> counts) const;
  /// The device that all arrays are on, if there are any. Throws ArgumentError if they differ.
  std::optional<Device> device_of(Arguments arguments) const;

 private:
  struct Parameter {
    std::string name;
    /// Which alternative of Argument it takes.
    size_t kind = 0;
    DType type = DType::Float32;
    size_t rank = 0;
  };
  struct Requirement {
    ir::Tape::Slot condition = 0;
    size_t counts_needed = 0;
    std::vector<std::string> parts;
    /// In `messages_`.
    std::vector<std::pair<ir::Tape::Slot, DType>> values;
    /// How many counts each of those needs.
    std::vector<size_t> needs;
    Origin origin;
  };

  bool fits(const Parameter& parameter, const Argument& argument) const;
  [[noreturn]] void refuse(const Parameter& parameter, const Argument& argument) const;
  const Requirement* first_unmet(Arguments arguments, std::span<const int64_t> counts = {}) const;

  std::string name_;
  std::vector<Parameter> parameters_;
  std::vector<Requirement> requirements_;
  ir::Tape conditions_;
  ir::Tape messages_;
};

}  // namespace detfuse::runtime

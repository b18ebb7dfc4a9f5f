#pragma once

#include <optional>
#include <span>

#include "ir/program.h"
#include "ir/tape.h"
#include "runtime/argument.h"

namespace detfuse::runtime {

using Arguments = std::span<const Argument>;

/// The arrays of an argument: none for a scalar.
std::span<const Array> arrays_of(const Argument& argument);

/// What a symbol stands for in a call whose arguments fit the signature.
ir::Number symbol_value(Arguments arguments, ir::SymbolRef symbol);

/// The values that `tape` gives for a call.
llvm::SmallVector<ir::Number, 256> evaluate(const ir::Tape& tape, Arguments arguments);

/// What a program asks of its arguments. It does not need the program's context once it is built.
class Signature {
 public:
  explicit Signature(const ir::Program& program);

  bool accepts(Arguments arguments) const;
  /// Throws the reason why `accepts` would be false.
  void check(Arguments arguments) const;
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
    std::vector<std::string> parts;
    /// In `messages_`.
    std::vector<std::pair<ir::Tape::Slot, DType>> values;
  };

  bool fits(const Parameter& parameter, const Argument& argument) const;
  [[noreturn]] void refuse(const Parameter& parameter, const Argument& argument) const;
  const Requirement* first_unmet(Arguments arguments) const;

  std::string name_;
  std::vector<Parameter> parameters_;
  std::vector<Requirement> requirements_;
  ir::Tape conditions_;
  ir::Tape messages_;
};

}  // namespace detfuse::runtime

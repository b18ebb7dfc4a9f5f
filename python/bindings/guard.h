#pragma once

#include <llvm/ADT/STLFunctionalExtras.h>

#include <vector>

#include "python/bindings/support/bindings.h"

namespace detfuse::python {

/// Tests whether the Python objects that a trace read are still as it saw them, and fetches those
/// that it takes as inputs. It runs at every call, so it is here; `detfuse._guards.builder` builds
/// it.
///
/// Each step reaches one object, most from that of an earlier step, and tests it.
class Guard {
 public:
  enum class Reach : uint8_t {
    Constant,   ///< The key itself.
    Function,   ///< The function that is called.
    Argument,   ///< The call's leaf of that number.
    Attribute,  ///< getattr(parent, key).
    Item,       ///< parent[key].
    Result,     ///< key(parent).
    Setting,    ///< key().
    Parent,     ///< The parent itself.
  };
  enum class Test : uint8_t {
    Present,
    Absent,
    Is,
    HasType,
    Equals,  ///< In type and value, so that 1, 1.0 and True differ, as do the two zeros.
    HasLength,
    HasItems,  ///< Iterating gives objects that equal those of a tuple.
    HasBytes,
    IsStep,      ///< It is the object that the step of that number reached.
    IsDistinct,  ///< No earlier step with this test reached the same object.
  };
  using Arguments = llvm::function_ref<nb::object(size_t leaf)>;

  /// Each of `steps` is (parent, Reach, key, Test, expected). `inputs` are numbers of steps.
  Guard(const nb::list& steps, std::vector<size_t> inputs);

  /// The tuple of inputs, or else the int that numbers the first step to fail.
  nb::object run(nb::handle function, Arguments arguments) const;

  /// For Python's garbage collector, since a guard may hold the globals that hold its function.
  int traverse(visitproc visit, void* state) const;
  void clear() { steps_.clear(); }

 private:
  struct Step {
    size_t parent;
    Reach reach;
    nb::object key;
    Test test;
    nb::object expected;
  };
  std::vector<Step> steps_;
  std::vector<size_t> inputs_;
};

}  // namespace detfuse::python

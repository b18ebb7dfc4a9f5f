#pragma once

#include <filesystem>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "csrc/table/table.h"
#include "runtime/pipeline.h"

/// Functions that were traced in Python, as a program with no Python loads and calls them.
///
/// A *record* is the string that `torch.ops.detfuse.fused` holds: the ops that a function applied.
/// A *file*, which `Fused.save` writes, adds the arrays that it captured and its results' names.
/// What is cut short, damaged, too new or past a limit of csrc/saved/limits.h gets ArgumentError.
namespace detfuse {

/// The system could not read or write a file.
struct FileError : ArgumentError {
  FileError(const std::string& message, int code) : ArgumentError(message), code(code) {}
  /// As in `errno`.
  int code;
};

struct LoadOptions {
  /// Whether to use the kernels that were compiled into the file. They are code, and run unchecked.
  bool trust_kernels = false;
};

struct SaveOptions {
  /// The targets to compile kernels for, such as "sm_90".
  std::vector<std::string> targets;
};

/// `Prepared`, for a `Function`.
class PreparedFunction {
 public:
  const std::vector<Prepared::Output>& outputs() const;
  int64_t workspace_bytes() const;
  Padded run(std::span<const Argument> arguments, std::span<const Array> outputs,
             const Array& workspace, Stream stream = {}) const;

 private:
  friend class Function;
  struct State;
  std::shared_ptr<const State> state_;
};

/// A record or a file that is ready to call. Copies share their state, and any number of threads
/// may call at once.
///
/// Its ops are applied anew for each class of arguments: which of their axes broadcast, integers
/// that shape the graph and, for a record, their types. The latest `saved::kMaxPipelines` are kept.
/// Arguments for which the Python code might have done something else get ShapeError or DTypeError.
class Function {
 public:
  struct Parameter {
    enum class Kind : uint8_t {
      Tensor,
      /// One or more arrays of one type and rank.
      List,
      Integer,
      /// It takes an integer too.
      Real,
      /// A size that `torch.jit.trace` passes as a 0-d tensor. It takes a number or such an array.
      Size,
    };
    /// As in Python: "boxes", or "targets[0]['boxes']" for a part of a nested argument.
    std::string name;
    Kind kind = Kind::Tensor;
    /// Of the array, or of each item of a list.
    int64_t rank = 0;
    /// What a file was saved with, and requires. A record has none.
    std::optional<DType> dtype;
  };

  struct Result {
    /// "result", or "result[1]" or "result['boxes']" for a part of a nested one.
    std::string name;
    int64_t rank = 0;
    /// A record has none.
    std::optional<DType> dtype;
  };

  /// Builds the results on a new graph. Each input is a Value, or for a list, a List.
  using Tracer = std::function<std::vector<Value>(Graph&, const table::Arguments& inputs)>;
  /// A function that is written in C++. Only the names and kinds of `parameters` matter, and it has
  /// no `results`.
  Function(std::string name, std::vector<Parameter> parameters, Tracer tracer);

  static Function from_record(std::string_view record);
  /// From the contents of a file, which it copies.
  static Function from_bytes(std::string_view bytes, const LoadOptions& options = {});

  const std::string& name() const;
  /// A call passes one argument for each, in this order. Captured arrays are not among them.
  const std::vector<Parameter>& parameters() const;
  const std::vector<Result>& results() const;
  /// Whether it was fused with `checks="deferred"`. Its calls then always set `defer_checks`.
  bool defers_checks() const;

  // As for Pipeline. Captured arrays are copied to a GPU at the first call there, and then stay.
  std::vector<Array> run(std::span<const Argument> arguments,
                         const CallOptions& options = {}) const;
  std::vector<Array> operator()(const std::vector<Argument>& arguments,
                                const CallOptions& options = {}) const {
    return run(arguments, options);
  }
  Padded run_padded(std::span<const Argument> arguments, const CallOptions& options = {}) const;
  /// Later calls must be of the class of `largest`.
  PreparedFunction prepare(std::span<const Argument> largest,
                           const CallOptions& options = {}) const;
  Plan explain(std::span<const Argument> arguments, std::string_view target = {},
               bool padded = false) const;

  /// What a call comes down to.
  struct Bound {
    Pipeline pipeline;
    /// The call's, and then the captured arrays.
    std::vector<Argument> arguments;
  };
  /// It reads no element of a tensor or a list.
  Bound bind(std::span<const Argument> arguments, const CallOptions& options = {}) const;

  /// The arguments that a file was saved with, as host arrays with strides but no memory: they
  /// suit `bind` and `explain` only. A record has none.
  const std::vector<Argument>& examples() const;

  /// The contents of a file, with the kernels of `options` only. Throws ArgumentError for a record.
  std::string to_bytes(const SaveOptions& options = {}) const;
  /// Whatever happens, `path` holds either its old contents or all the new.
  void save(const std::filesystem::path& path, const SaveOptions& options = {}) const;

  /// Defined in csrc/saved/state.h.
  class State;
  explicit Function(std::shared_ptr<State> state) : state_(std::move(state)) {}
  State& state() const { return *state_; }

 private:
  std::shared_ptr<State> state_;
};

Function load(const std::filesystem::path& path, const LoadOptions& options = {});

}  // namespace detfuse

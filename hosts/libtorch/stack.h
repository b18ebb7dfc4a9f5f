#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "csrc/c_api/torch_ops.h"
#include "hosts/libtorch/tensors.h"

/// How an op's arguments and results lie on the stack that PyTorch gives its kernel.
namespace detfuse::libtorch {

/// What it takes to read that stack.
struct Schema {
  /// `text` is one of csrc/table/registered.h.
  explicit Schema(std::string_view text);

  struct Parameter {
    enum class Type : uint8_t { Tensor, Integer, Real, Bool, Text };
    std::string name;
    Type type = Type::Tensor;
    bool is_list = false;
    bool is_optional = false;
  };

  /// With its overload, as in "roi_align.list".
  std::string name;
  std::vector<Parameter> parameters;
  bool returns_list = false;
};

/// The arguments of one call, in the groups of the C interface.
class Arguments {
 public:
  /// Takes over all that `stack` holds. `schema` must outlive this.
  Arguments(const Schema& schema, const Word* stack);

  /// For each of the schema's parameters.
  std::vector<DetfuseOperand> operands;
  std::vector<Tensor> tensors;
  std::vector<int64_t> integers;
  std::vector<double> reals;

 private:
  struct DeleteString {
    void operator()(StringObject* string) const { torch_delete_string(string); }
  };

  DetfuseOperand take(const Schema::Parameter& parameter, Word word);
  void take_item(Schema::Parameter::Type type, Word word);

  std::vector<std::unique_ptr<StringObject, DeleteString>> strings_;
};

void put_results(const Schema& schema, std::vector<Tensor> results, Word* stack);

}  // namespace detfuse::libtorch

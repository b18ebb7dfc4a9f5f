#include "hosts/libtorch/stack.h"

#include <bit>
#include <cstring>

namespace detfuse::libtorch {
namespace {

using Type = Schema::Parameter::Type;

Type type_of(std::string_view declaration) {
  if (declaration.starts_with("Tensor")) return Type::Tensor;
  if (declaration.starts_with("SymInt") || declaration.starts_with("int")) return Type::Integer;
  if (declaration.starts_with("float")) return Type::Real;
  if (declaration.starts_with("bool")) return Type::Bool;
  if (declaration.starts_with("str")) return Type::Text;
  throw std::logic_error("detfuse: a schema has the unknown type " + std::string(declaration));
}

/// Such as "SymInt[2] output_size" or "float? score_threshold=None".
Schema::Parameter parameter_of(std::string_view declaration) {
  const std::string_view type = declaration.substr(0, declaration.find(' '));
  const std::string_view rest = declaration.substr(type.size() + 1);
  return {std::string(rest.substr(0, rest.find('='))), type_of(type),
          type.find('[') != std::string_view::npos, type.ends_with('?')};
}

int32_t kind_of(Type type) {
  if (type == Type::Tensor) return DETFUSE_TENSOR;
  return type == Type::Integer ? DETFUSE_INTEGER : DETFUSE_REAL;
}

bool truth_of(Word word) {
  bool truth = false;
  std::memcpy(&truth, &word, sizeof(truth));
  return truth;
}

}  // namespace

Schema::Schema(std::string_view text)
    : name(text.substr(0, text.find('('))), returns_list(text.ends_with("[]")) {
  std::string_view rest = text.substr(0, text.find(") -> ")).substr(name.size() + 1);
  for (size_t end = rest.find(", "); end != std::string_view::npos; end = rest.find(", ")) {
    parameters.push_back(parameter_of(rest.substr(0, end)));
    rest.remove_prefix(end + 2);
  }
  parameters.push_back(parameter_of(rest));
}

Arguments::Arguments(const Schema& schema, const Word* stack) {
  operands.reserve(schema.parameters.size());
  for (const auto& parameter : schema.parameters) operands.push_back(take(parameter, *stack++));
}

DetfuseOperand Arguments::take(const Schema::Parameter& parameter, Word word) {
  const auto operand = [&](DetfuseOperand::Form form, size_t count, const char* text = nullptr) {
    return DetfuseOperand{parameter.name.c_str(), form, kind_of(parameter.type), count, text};
  };
  if (parameter.is_optional) {
    const std::unique_ptr<const Word> box(std::bit_cast<const Word*>(word));
    if (!box) return operand(DetfuseOperand::None, 0);
    word = *box;
  }
  if (parameter.type == Type::Bool) return operand(DetfuseOperand::Bool, truth_of(word) ? 1 : 0);
  if (parameter.type == Type::Text) {
    StringObject* const string = strings_.emplace_back(std::bit_cast<StringObject*>(word)).get();
    return operand(DetfuseOperand::Text, ask(torch_string_length, string),
                   ask(torch_string_c_str, string));
  }
  if (!parameter.is_list) {
    take_item(parameter.type, word);
    return operand(DetfuseOperand::One, 1);
  }
  const std::unique_ptr<ListObject, decltype(&torch_delete_list)> list(
      std::bit_cast<ListObject*>(word), torch_delete_list);
  const size_t count = ask(torch_list_size, list.get());
  for (size_t i = 0; i < count; ++i) {
    require_success(torch_list_get_item(list.get(), i, &word));
    take_item(parameter.type, word);
  }
  return operand(DetfuseOperand::Many, count);
}

void Arguments::take_item(Type type, Word word) {
  if (type == Type::Tensor) {
    tensors.emplace_back(std::bit_cast<TensorObject*>(word));
  } else if (type == Type::Integer) {
    integers.push_back(std::bit_cast<int64_t>(word));
  } else {
    reals.push_back(std::bit_cast<double>(word));
  }
}

void put_results(const Schema& schema, std::vector<Tensor> results, Word* stack) {
  if (!schema.returns_list) {
    for (Tensor& result : results) *stack++ = std::bit_cast<Word>(result.release());
    return;
  }
  ListObject* list = nullptr;
  require_success(torch_new_list_reserve_size(results.size(), &list));
  for (Tensor& result : results) {
    require_success(torch_list_push_back(list, std::bit_cast<Word>(result.release())));
  }
  *stack = std::bit_cast<Word>(list);
}

}  // namespace detfuse::libtorch

#include <algorithm>
#include <cstring>

#include "csrc/c_api/support.h"
#include "csrc/dlpack.h"

namespace detfuse::c_api {
namespace {

using ParameterKind = Function::Parameter::Kind;

/// No struct will grow so large, so a size past this was never set.
constexpr size_t kMaxStructBytes = 1024;
/// A rank past this is refused before the sizes are read.
constexpr int32_t kMaxAxes = 64;

/// How many of each group a call passes.
struct GroupSizes {
  size_t tensors = 0;
  size_t integers = 0;
  size_t reals = 0;
  size_t lists = 0;
  bool operator==(const GroupSizes&) const = default;

  std::string text() const {
    return std::to_string(tensors) + " tensors, " + std::to_string(integers) + " integers, " +
           std::to_string(reals) + " reals and " + std::to_string(lists) + " lists";
  }
};

GroupSizes group_sizes_for(const Function& function, const DetfuseArguments& given) {
  GroupSizes sizes;
  for (const Function::Parameter& parameter : function.parameters()) {
    switch (parameter.kind) {
      case ParameterKind::Tensor:
      case ParameterKind::Size: ++sizes.tensors; break;
      case ParameterKind::Integer: ++sizes.integers; break;
      case ParameterKind::Real: ++sizes.reals; break;
      case ParameterKind::List: {
        const size_t list = sizes.lists++;
        if (list >= given.list_count) break;
        const size_t length = given.list_lengths[list];
        if (length == 0 || length > given.tensor_count) {
          throw ArgumentError(function.name() + ": the list " + parameter.name + " cannot have " +
                              std::to_string(length) + " of the " +
                              std::to_string(given.tensor_count) + " tensors");
        }
        sizes.tensors += length;
        break;
      }
    }
  }
  return sizes;
}

void require_groups(const Function& function, const DetfuseArguments& given) {
  require_pointer(given.tensors, "arguments->tensors", given.tensor_count);
  require_pointer(given.integers, "arguments->integers", given.integer_count);
  require_pointer(given.reals, "arguments->reals", given.real_count);
  require_pointer(given.list_lengths, "arguments->list_lengths", given.list_count);
  const GroupSizes wanted = group_sizes_for(function, given);
  const GroupSizes got{given.tensor_count, given.integer_count, given.real_count, given.list_count};
  if (got != wanted) {
    throw ArgumentError(function.name() + ": takes " + wanted.text() + ", got " + got.text());
  }
}

}  // namespace

void read_sized(const void* given, void* copy, size_t known_bytes, std::string_view what) {
  const size_t size = *static_cast<const size_t*>(given);
  if (size == 0 || size % sizeof(size_t) != 0 || size > kMaxStructBytes) {
    throw ArgumentError(std::string(what) + "->size must be the struct's sizeof, got " +
                        std::to_string(size));
  }
  const size_t shared = std::min(size, known_bytes);
  const std::string_view unknown(static_cast<const char*>(given) + shared, size - shared);
  if (unknown.find_first_not_of('\0') != std::string_view::npos) {
    throw ArgumentError(std::string(what) + " sets a field that needs a newer detfuse than " +
                        detfuse_version());
  }
  std::memcpy(copy, given, shared);
}

void require_rank(int32_t ndim) {
  if (ndim >= 0 && ndim <= kMaxAxes) return;
  throw ArgumentError("ndim must be from 0 to " + std::to_string(kMaxAxes) + ", got " +
                      std::to_string(ndim));
}

Array array_of(const DLTensor& tensor, Stream stream, std::string_view what) {
  const auto named = [&](const Error& error) { return std::string(what) + ": " + error.what(); };
  try {
    require_rank(tensor.ndim);
    return from_dlpack(tensor, {}, stream);
  } catch (const ArgumentError& error) {
    throw ArgumentError(named(error));
  } catch (const DTypeError& error) {
    throw DTypeError(named(error));
  } catch (const ShapeError& error) {
    throw ShapeError(named(error));
  }
}

std::vector<Argument> arguments_of(const Function& function, const DetfuseArguments* given,
                                   Stream stream, bool needs_data) {
  DetfuseArguments rest = sized(&required(given, "arguments"), "arguments");
  require_groups(function, rest);
  std::vector<Argument> arguments;
  arguments.reserve(function.parameters().size());
  for (const Function::Parameter& parameter : function.parameters()) {
    const auto next_array = [&] {
      alignas(256) static char stand_in;
      DLTensor tensor = *rest.tensors++;
      if (!needs_data && parameter.kind != ParameterKind::Size) tensor.data = &stand_in;
      return array_of(tensor, stream, parameter.name);
    };
    switch (parameter.kind) {
      case ParameterKind::Tensor:
      case ParameterKind::Size: arguments.emplace_back(next_array()); break;
      case ParameterKind::Integer: arguments.emplace_back(*rest.integers++); break;
      case ParameterKind::Real: arguments.emplace_back(*rest.reals++); break;
      case ParameterKind::List: {
        std::vector<Array> items(*rest.list_lengths++);
        std::generate(items.begin(), items.end(), next_array);
        arguments.emplace_back(std::move(items));
        break;
      }
    }
  }
  return arguments;
}

}  // namespace detfuse::c_api

#pragma once

#include "runtime/compile/signature.h"

namespace detfuse::runtime {

/// The sizes, strides and numbers of arguments that have passed one signature. Calls with equal
/// keys have the same variant, and a tape gives them the same values.
using CallKey = llvm::SmallVector<int64_t, 48>;

inline CallKey key_of(Arguments arguments) {
  CallKey key;
  for (const Argument& argument : arguments) {
    if (const auto* integer = std::get_if<int64_t>(&argument)) key.push_back(*integer);
    if (const auto* real = std::get_if<double>(&argument))
      key.push_back(ir::Number::of(*real).bits);
    if (const auto* list = std::get_if<std::vector<Array>>(&argument))
      key.push_back(std::ssize(*list));
    for (const Array& array : arrays_of(argument)) {
      key.append(array.shape().begin(), array.shape().end());
      key.append(array.strides().begin(), array.strides().end());
    }
  }
  return key;
}

}  // namespace detfuse::runtime

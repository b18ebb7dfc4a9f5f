#pragma once

#include <string>

#include "codegen/loop_ir/function.h"

/// How one lane of one instruction is spelt in CUDA C++.
namespace detfuse::codegen {

/// An expression, with what it takes to make it part of another.
struct CudaText {
  /// How loosely it binds. Names, literals, casts and calls are Tight.
  enum class Precedence : uint8_t { Tight, Product, Sum, Comparison, Loose };

  std::string code;
  Precedence precedence = Precedence::Tight;
  /// If set, `code` has the unsigned type that goes with this signed one, so that it may wrap.
  const char* signed_type = nullptr;

  /// In the value's own type, and in brackets if it binds more loosely than `most`.
  std::string as_operand(Precedence most = Precedence::Loose) const;
  bool operator==(const CudaText&) const = default;
};

const char* cuda_type(DType type);
std::string cuda_literal(int64_t storage, DType type);

/// For an instruction that is a plain expression. `type` is that of its first operand.
CudaText cuda_expression(const Instruction& instruction, DType type, llvm::ArrayRef<CudaText> in);

}  // namespace detfuse::codegen

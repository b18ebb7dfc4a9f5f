#include "codegen/cuda/expressions.h"

#include <llvm/ADT/StringExtras.h>

#include <cmath>

#include "ir/core/printer.h"
#include "ir/support/error.h"

namespace detfuse::codegen {
namespace {

using std::to_string;
using Precedence = CudaText::Precedence;
using enum CudaText::Precedence;

std::string cast_to(DType type) { return std::string("(") + cuda_type(type) + ")"; }

/// Operators of one level group from the left. Comparisons and Loose ones get brackets.
Precedence left_of(Precedence precedence) { return std::min(precedence, Sum); }
Precedence right_of(Precedence precedence) {
  return precedence > Sum ? Sum : precedence == Sum ? Product : Tight;
}

std::string bracketed(const CudaText& text, Precedence most) {
  return text.precedence > most ? "(" + text.code + ")" : text.code;
}

std::string as_unsigned(const CudaText& text, DType type, Precedence most) {
  if (text.signed_type != nullptr) return bracketed(text, most);
  return (type == DType::Int64 ? "(u64)" : "(u32)") + bracketed(text, Tight);
}

CudaText call(const std::string& name, llvm::ArrayRef<CudaText> arguments) {
  const auto whole = [](const CudaText& argument) { return argument.as_operand(); };
  return {name + "(" + llvm::join(llvm::map_range(arguments, whole), ", ") + ")"};
}

CudaText conversion(const CudaText& x, DType from, DType to) {
  if (is_half(from)) return call("half_to_float", x);
  if (is_half(to)) return call("float_to_half", x);
  if (to == DType::Float32 && x.precedence == Tight && x.code.starts_with("byte_of("))
    return {"float_of_" + x.code};
  if (from == DType::Float32 && to == DType::Int32) return call("__float2int_rz", x);
  return {cast_to(to) + x.as_operand(Tight)};
}

CudaText reinterpretation(const CudaText& x, DType from, Type to) {
  if (to.pointer)
    return {std::string("(const ") + cuda_type(to.element) + "*)" + x.as_operand(Tight)};
  if (is_half(from) || is_half(to.element)) return {cast_to(to.element) + x.as_operand(Tight)};
  const auto word = [](DType type) { return type == DType::Int64 ? "longlong" : cuda_type(type); };
  return call(std::string("__") + word(from) + "_as_" + word(to.element), x);
}

CudaText atomic(ir::Combiner combiner, DType type, llvm::ArrayRef<CudaText> in) {
  if (is_float(type)) {
    ensure(combiner != ir::Combiner::Sum, "an atomic sum of floats would depend on order");
    return call(std::string("atomic_extreme<") +
                    (combiner == ir::Combiner::Max ? "true" : "false") +
                    (type == DType::Float64 ? ", i64, u64>" : ", int, u32>"),
                in);
  }
  if (combiner == ir::Combiner::Sum && type == DType::Int64)
    return call("atomicAdd",
                {{"(u64*)" + in[0].as_operand(Tight)}, {as_unsigned(in[1], type, Loose)}});
  return call(combiner == ir::Combiner::Sum   ? "atomicAdd"
              : combiner == ir::Combiner::Min ? "atomicMin"
                                              : "atomicMax",
              in);
}

}  // namespace

std::string CudaText::as_operand(Precedence most) const {
  if (signed_type == nullptr) return bracketed(*this, most);
  return std::string("(") + signed_type + ")" + bracketed(*this, Tight);
}

const char* cuda_type(DType type) {
  switch (type) {
    case DType::Bool: return "bool";
    case DType::UInt8: return "u8";
    case DType::Int8: return "i8";
    case DType::Int16: return "i16";
    case DType::Int32: return "int";
    case DType::Int64: return "i64";
    case DType::UInt16:
    case DType::Float16:
    case DType::BFloat16: return "u16";
    case DType::Float32: return "float";
    case DType::Float64: return "double";
  }
  return "";
}

std::string cuda_literal(int64_t storage, DType type) {
  const ir::Number number = ir::from_storage(storage, type);
  if (type == DType::Bool) return ir::to_string(number, type);
  if (is_half(type)) return cast_to(type) + to_string(storage);
  if (is_small_integer(type)) return cast_to(type) + to_string(number.bits);
  const bool wide = size_of(type) == 8;
  if (is_float(type) && !std::isfinite(number.real())) {
    return (wide ? "__longlong_as_double(0x" : "__uint_as_float(0x") + llvm::utohexstr(storage) +
           ")";
  }
  const char* suffix = is_float(type) ? (wide ? "" : "f") : (wide ? "LL" : "");
  if (!is_float(type) && number == ir::lowest(type))
    return "(" + to_string(number.bits + 1) + suffix + " - 1)";
  std::string text = ir::to_string(number, type);
  if (is_float(type) && text.find_first_of(".e") == std::string::npos) text += ".0";
  return text[0] == '-' ? "(" + text + suffix + ")" : text + suffix;
}

CudaText cuda_expression(const Instruction& instruction, DType type, llvm::ArrayRef<CudaText> in) {
  const auto infix = [&](const char* sign, Precedence precedence = Loose) -> CudaText {
    return {in[0].as_operand(left_of(precedence)) + sign + in[1].as_operand(right_of(precedence)),
            precedence};
  };
  // Signed overflow is undefined in C++. An unsigned left side makes the right one so too.
  const auto wrapping = [&](const char* sign, Precedence precedence) -> CudaText {
    if (is_float(type)) return infix(sign, precedence);
    return {as_unsigned(in[0], type, left_of(precedence)) + sign +
                bracketed(in[1], right_of(precedence)),
            precedence, cuda_type(type)};
  };
  const auto of_type = [&](const std::string& name) {
    return call(type == DType::Float32 ? name + "f" : name, in);
  };
  switch (instruction.opcode) {
    case Opcode::FirstBlock: return {"blockIdx.x", Tight, "int"};
    case Opcode::Thread: return {"threadIdx.x", Tight, "int"};
    case Opcode::Get: return in[0];
    case Opcode::Add: return in[1].code == "0" ? in[0] : wrapping(" + ", Sum);
    case Opcode::Sub: return wrapping(" - ", Sum);
    case Opcode::Mul: return wrapping(" * ", Product);
    case Opcode::Div: return infix(" / ", Product);
    case Opcode::UDiv: return wrapping(" / ", Product);
    case Opcode::MulHigh: return {call("__umulhi", in).code, Tight, "int"};
    case Opcode::And: return infix(" & ");
    case Opcode::Or: return infix(" | ");
    case Opcode::Xor:
      return in[1].code == "true" ? CudaText{"!" + in[0].as_operand(Tight)} : infix(" ^ ");
    case Opcode::Shl:
      return {as_unsigned(in[0], type, Tight) + " << " + bracketed(in[1], Tight), Loose,
              cuda_type(type)};
    case Opcode::Shr: return {in[0].as_operand(Tight) + " >> " + bracketed(in[1], Tight), Loose};
    case Opcode::UShr:
      return {as_unsigned(in[0], type, Tight) + " >> " + bracketed(in[1], Tight), Loose,
              cuda_type(type)};
    case Opcode::NativeMax: return of_type(is_float(type) ? "fmax" : "max");
    case Opcode::NativeMin: return of_type(is_float(type) ? "fmin" : "min");
    case Opcode::Neg: return {"-" + in[0].as_operand(Tight), Loose};
    case Opcode::Call: return of_type(instruction.name);
    case Opcode::Eq: return infix(" == ", Comparison);
    case Opcode::Ne: return infix(" != ", Comparison);
    case Opcode::Lt: return infix(" < ", Comparison);
    case Opcode::Le: return infix(" <= ", Comparison);
    case Opcode::ULt:
      return {as_unsigned(in[0], type, Sum) + " < " + as_unsigned(in[1], type, Sum), Loose};
    case Opcode::Select:
      return {in[0].as_operand(Comparison) + " ? " + in[1].as_operand(Sum) + " : " +
                  in[2].as_operand(Sum),
              Loose};
    case Opcode::Convert: return conversion(in[0], type, instruction.type.element);
    case Opcode::Bitcast: return reinterpretation(in[0], type, instruction.type);
    case Opcode::Offset: return in[1].code == "0" ? in[0] : infix(" + ", Sum);
    case Opcode::Atomic: return atomic(static_cast<ir::Combiner>(instruction.imm), type, in);
    case Opcode::Claim: return call("claim<" + to_string(instruction.imm) + ">", in);
    case Opcode::Exchange: return call("__shfl_xor_sync", {{"0xFFFFFFFFu"}, in[0], in[1]});
    case Opcode::Vote: return {call("__ballot_sync", {{"0xFFFFFFFFu"}, in[0]}).code, Tight, "int"};
    case Opcode::Any:
    case Opcode::Constant:
    case Opcode::Iota:
    case Opcode::Argument:
    case Opcode::Local:
    case Opcode::EndBlock:
    case Opcode::Copy:
    case Opcode::Shuffle:
    case Opcode::Permute:
    case Opcode::Load:
    case Opcode::Store:
    case Opcode::Variable:
    case Opcode::Set:
    case Opcode::For:
    case Opcode::If:
    case Opcode::Break:
    case Opcode::Await:
    case Opcode::NontemporalStore:
    case Opcode::Prefetch:
    case Opcode::Fence:
    case Opcode::Barrier:
    case Opcode::LoopIndex:
    case Opcode::Cast:
    case Opcode::Min:
    case Opcode::Max:
    case Opcode::FloorDiv:
    case Opcode::MagicDiv:
    case Opcode::DivByScalar:
    case Opcode::CompareQuotient:
    case Opcode::VectorCall:
    case Opcode::StridedLoad:
    case Opcode::SpacedLoad:
    case Opcode::RecordGather:
    case Opcode::WindowGather:
    case Opcode::NearbyGather:
    case Opcode::TransposedStore:
    case Opcode::PrefetchRange: break;
  }
  internal_error("an instruction has no form in CUDA");
}

}  // namespace detfuse::codegen

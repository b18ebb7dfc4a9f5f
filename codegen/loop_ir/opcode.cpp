#include "codegen/loop_ir/opcode.h"

#include <array>

namespace detfuse::codegen {
namespace {

constexpr OpcodeInfo describe(Opcode opcode) {
  using enum Motion;
  using enum Printers;
  constexpr size_t kMany = SIZE_MAX;
  constexpr bool kNoValue = false;
  switch (opcode) {
    case Opcode::Constant: return {"constant", Literal, Both, 0, 0};
    case Opcode::Iota: return {"iota", Literal, Both, 0, 0};
    case Opcode::Argument: return {"argument", Pure, Both, 0, 0};
    case Opcode::Local: return {"local", Fixed, Both, 0, 0};
    case Opcode::FirstBlock: return {"first_block", Fixed, Both, 0, 0};
    case Opcode::EndBlock: return {"end_block", Fixed, Llvm, 0, 0};
    case Opcode::Thread: return {"thread", Fixed, Cuda, 0, 0};
    case Opcode::LoopIndex: return {"loop_index", Fixed, Both, 0, 0};
    case Opcode::Copy: return {"copy", Fixed, Both, 1, 1};
    case Opcode::Add: return {"add", Pure, Both, 2, 2};
    case Opcode::Sub: return {"sub", Pure, Both, 2, 2};
    case Opcode::Mul: return {"mul", Pure, Both, 2, 2};
    case Opcode::Div: return {"div", Pure, Both, 2, 2};
    case Opcode::UDiv: return {"udiv", Pure, Both, 2, 2};
    case Opcode::MulHigh: return {"mul_high", Pure, Both, 2, 2};
    case Opcode::And: return {"and", Pure, Both, 2, 2};
    case Opcode::Or: return {"or", Pure, Both, 2, 2};
    case Opcode::Xor: return {"xor", Pure, Both, 2, 2};
    case Opcode::Shl: return {"shl", Pure, Both, 2, 2};
    case Opcode::Shr: return {"shr", Pure, Both, 2, 2};
    case Opcode::UShr: return {"ushr", Pure, Both, 2, 2};
    case Opcode::NativeMax: return {"native_max", Pure, Both, 2, 2};
    case Opcode::NativeMin: return {"native_min", Pure, Both, 2, 2};
    case Opcode::Neg: return {"neg", Pure, Both, 1, 1};
    case Opcode::Call: return {"call", Pure, Both, 1, 3};
    case Opcode::Eq: return {"eq", Pure, Both, 2, 2};
    case Opcode::Ne: return {"ne", Pure, Both, 2, 2};
    case Opcode::Lt: return {"lt", Pure, Both, 2, 2};
    case Opcode::Le: return {"le", Pure, Both, 2, 2};
    case Opcode::ULt: return {"ult", Pure, Both, 2, 2};
    case Opcode::Select: return {"select", Pure, Both, 3, 3};
    case Opcode::Convert: return {"convert", Pure, Both, 1, 1};
    case Opcode::Bitcast: return {"bitcast", Pure, Both, 1, 1};
    case Opcode::Shuffle: return {"shuffle", Pure, Both, 1, kMany};
    case Opcode::Permute: return {"permute", Pure, Llvm, 3, 3};
    case Opcode::Any: return {"any", Pure, Both, 1, 1};
    case Opcode::Offset: return {"offset", Pure, Both, 2, 2};
    case Opcode::Load: return {"load", Load, Both, 1, 2};
    case Opcode::Store: return {"store", Effect, Both, 2, 3, kNoValue};
    case Opcode::NontemporalStore: return {"nontemporal_store", Effect, Llvm, 3, 3, kNoValue};
    case Opcode::Prefetch: return {"prefetch", Effect, Llvm, 1, 1, kNoValue};
    case Opcode::Fence: return {"fence", Effect, Both, 0, 0, kNoValue};
    case Opcode::Variable: return {"variable", Fixed, Both, 1, 1};
    case Opcode::Get: return {"get", Fixed, Both, 1, 1};
    case Opcode::Set: return {"set", Effect, Both, 2, 2, kNoValue};
    case Opcode::For: return {"for", Effect, Both, 4, 4, kNoValue};
    case Opcode::If: return {"if", Effect, Both, 1, 1, kNoValue};
    case Opcode::Break: return {"break", Effect, Cuda, 1, 1, kNoValue};
    case Opcode::Barrier: return {"barrier", Effect, Cuda, 0, 0, kNoValue};
    case Opcode::Atomic: return {"atomic", Effect, Cuda, 2, 2};
    case Opcode::Claim: return {"claim", Effect, Cuda, 2, 2};
    case Opcode::Await: return {"await", Effect, Cuda, 2, 2};
    case Opcode::Exchange: return {"exchange", Fixed, Cuda, 2, 2};
    case Opcode::Vote: return {"vote", Fixed, Cuda, 1, 1};
    case Opcode::Cast: return {"cast", Pure, None, 1, 1};
    case Opcode::Min: return {"min", Pure, None, 2, 2};
    case Opcode::Max: return {"max", Pure, None, 2, 2};
    case Opcode::FloorDiv: return {"floor_div", Pure, None, 2, 2};
    case Opcode::MagicDiv: return {"magic_div", Pure, None, 3, 3};
    case Opcode::DivByScalar: return {"div_by_scalar", Fixed, None, 2, 2};
    case Opcode::CompareQuotient: return {"compare_quotient", Fixed, None, 3, 3};
    case Opcode::VectorCall: return {"vector_call", Pure, None, 1, 3};
    case Opcode::StridedLoad: return {"strided_load", Load, None, 2, 3};
    case Opcode::SpacedLoad: return {"spaced_load", Load, None, 2, 3};
    case Opcode::RecordGather: return {"record_gather", Load, None, 1, 2};
    case Opcode::WindowGather: return {"window_gather", Load, None, 1, 2};
    case Opcode::NearbyGather: return {"nearby_gather", Load, None, 1, 1};
    case Opcode::TransposedStore: return {"transposed_store", Effect, None, 3, kMany, kNoValue};
    case Opcode::PrefetchRange: return {"prefetch_range", Effect, None, 1, 1, kNoValue};
  }
  return {};
}

constexpr auto kInfos = [] {
  std::array<OpcodeInfo, kOpcodeCount> infos{};
  for (size_t i = 0; i < kOpcodeCount; ++i) infos[i] = describe(static_cast<Opcode>(i));
  return infos;
}();

}  // namespace

const OpcodeInfo& info_of(Opcode opcode) { return kInfos[static_cast<size_t>(opcode)]; }

OpcodeSet OpcodeSet::printed_by(Printers printer) {
  OpcodeSet set;
  for (size_t i = 0; i < kOpcodeCount; ++i)
    set.bits_[i] = kInfos[i].printers == printer || kInfos[i].printers == Printers::Both;
  return set;
}

}  // namespace detfuse::codegen

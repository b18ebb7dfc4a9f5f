#include "ir/core/context.h"

#include <llvm/ADT/DenseMap.h>
#include <llvm/ADT/DenseSet.h>
#include <llvm/Support/Allocator.h>

#include <bit>
#include <deque>
#include <map>

#include "ir/core/builder.h"
#include "ir/core/magnitude.h"
#include "ir/core/math.h"
#include "ir/core/simplify.h"
#include "ir/support/error.h"
#include "ir/support/interrupt.h"
#include "ir/support/work_limit.h"

namespace detfuse::ir {
namespace {

/// A node in the table of interned ones. Looking nodes up is a good part of compile time, and with
/// their hashes at hand neither a collision nor growth has to fetch them.
struct Entry {
  const Node* node;
  unsigned hash = 0;

  static Entry of(const Node& node) {
    uint64_t hash = static_cast<uint64_t>(node.op) << 8 | static_cast<uint64_t>(node.type);
    const auto mix = [&hash](uint64_t word) {
      hash = (std::rotl(hash, 29) ^ word) * 0x9E3779B97F4A7C15;
    };
    mix(static_cast<uint64_t>(node.imm) ^ static_cast<uint64_t>(node.imm) >> 32);
    mix(reinterpret_cast<uintptr_t>(node.tensor));
    for (const Expr operand : node.operands) mix(reinterpret_cast<uintptr_t>(operand.get()));
    // Only the table's own markers have the hash 0.
    return {&node, static_cast<unsigned>(hash >> 32) | 1U << 31};
  }

  // NOLINTBEGIN(readability-identifier-naming): LLVM fixes these names.
  static Entry getEmptyKey() { return {llvm::DenseMapInfo<const Node*>::getEmptyKey()}; }
  static Entry getTombstoneKey() { return {llvm::DenseMapInfo<const Node*>::getTombstoneKey()}; }
  static unsigned getHashValue(Entry entry) { return entry.hash; }
  static bool isEqual(Entry x, Entry y) {
    const Node* a = x.node;
    const Node* b = y.node;
    if (x.hash != y.hash || x.hash == 0) return a == b;
    return a->op == b->op && a->type == b->type && a->imm == b->imm && a->tensor == b->tensor &&
           a->operands == b->operands;
  }
  // NOLINTEND(readability-identifier-naming)
};

bool is_loop(Op op) { return op == Op::Reduce || op == Op::Fold; }

bool host_can_evaluate(const Node& node) {
  if (node.op == Op::Const || node.op == Op::Symbol) return true;
  if (node.op < Op::Add || node.op > Op::Bitcast || is_expanded_math(node)) return false;
  return llvm::all_of(node.operands, [](Expr e) { return e->uniform; });
}

uint16_t own_counts(const Node& node) {
  const SymbolRef symbol = SymbolRef::unpack(node.imm);
  const bool is_count = node.op == Op::Symbol && symbol.field == SymbolRef::Field::Count;
  return is_count ? static_cast<uint16_t>(symbol.parameter + 1) : 0;
}

Exprs free_vars(const Node& node) {
  Exprs vars;
  for (const Expr operand : node.operands) llvm::append_range(vars, operand->vars);
  llvm::sort(vars, [](Expr a, Expr b) { return a->id < b->id; });
  vars.erase(std::unique(vars.begin(), vars.end()), vars.end());
  if (is_loop(node.op)) llvm::erase_if(vars, [&](Expr var) { return var == node.operands[0]; });
  return vars;
}

/// A stage with the shape of its axes and the type of its first operand.
Tensor stage(Tensor::Kind kind, std::string name, llvm::ArrayRef<Expr> axes,
             llvm::ArrayRef<Expr> operands) {
  Tensor tensor;
  tensor.kind = kind;
  tensor.type = operands[0]->type;
  tensor.name = std::move(name);
  tensor.shape = shape_of(axes);
  tensor.axes.assign(axes.begin(), axes.end());
  tensor.operands.assign(operands.begin(), operands.end());
  return tensor;
}

/// `tensor`, as one that holds up to `limit` positions along its last axis.
Tensor positions(Tensor tensor, Expr limit) {
  tensor.type = DType::Int64;
  if (limit) tensor.shape.back() = min(max(limit, 0), tensor.shape.back());
  return tensor;
}

/// Gives the arena code of its own. Under AddressSanitizer it poisons its slabs, which LLVM's
/// prebuilt libraries would then write to if the linker let them share that code.
struct Slabs : llvm::MallocAllocator {};
using Arena = llvm::BumpPtrAllocatorImpl<Slabs>;

}  // namespace

struct Context::Storage {
  Arena arena;
  llvm::DenseSet<Entry, Entry> nodes;
  std::deque<Tensor> tensors;
  /// Equal lists are one tensor, so that their Loads share a copy and a gradient.
  std::map<std::vector<const Tensor*>, const Tensor*> choices;
  std::vector<Expr> definitions;
  llvm::DenseMap<Expr, int> definition_numbers;
};

Context::Context() : storage_(std::make_unique<Storage>()) {}
Context::~Context() = default;

Expr Context::make(Op op, DType type, llvm::ArrayRef<Expr> operands, int64_t imm,
                   const Tensor* tensor) {
  // Every pass of the compiler makes expressions.
  poll_interrupt();
  WorkLimit::spend(1 + std::ssize(operands) / 8);
  Node node{};
  node.op = op;
  node.type = type;
  node.imm = imm;
  node.tensor = tensor;
  node.operands = operands;
  node.context = this;
  if (const auto found = storage_->nodes.find(Entry::of(node)); found != storage_->nodes.end()) {
    return Expr(found->node);
  }

  node.has_loop = is_loop(op);
  const Expr definition = definition_of(node);
  node.counts = definition ? definition->counts : own_counts(node);
  for (const Expr operand : operands) {
    ensure(operand && operand->context == this, "an operand is null or from another graph");
    node.depth = std::max<uint16_t>(node.depth, operand->depth + 1);
    node.counts = std::max(node.counts, operand->counts);
    // A use of a loop's index runs no loop, whatever its bounds took to compute.
    node.has_loop |= operand->has_loop && (!operand.is(Op::Var) || is_loop(op));
  }
  if (node.depth > kMaxDepth) {
    throw ArgumentError("an expression is nested more than " + std::to_string(kMaxDepth) +
                        " deep; write long sums with reduce or fold");
  }
  node.uniform = host_can_evaluate(node);
  // Each of the two sharpens the other.
  infer_boundedness(node);
  node.range = definition ? definition->range : infer_range(node);
  infer_boundedness(node);
  if (const Expr simpler = simplify(node)) return simpler;
  return intern(node);
}

Expr Context::intern(Node node) {
  Arena& arena = storage_->arena;
  auto* stored = new (arena.Allocate<Node>()) Node(node);
  stored->id = storage_->nodes.size();
  stored->operands = node.operands.copy(arena);
  Exprs vars = free_vars(node);
  if (node.op == Op::Var) vars.emplace_back(stored);
  stored->vars = llvm::ArrayRef<Expr>(vars).copy(arena);
  storage_->nodes.insert(Entry::of(*stored));
  return Expr(stored);
}

Expr Context::integer(int64_t value, DType type) {
  return constant(convert({value}, DType::Int64, type), type);
}

Expr Context::real(double value, DType type) {
  return constant(convert(Number::of(value), DType::Float64, type), type);
}

Expr Context::named(Expr definition) {
  if (definition->operands.empty()) return definition;
  const auto [entry, added] = storage_->definition_numbers.try_emplace(
      definition, static_cast<int>(storage_->definitions.size()));
  if (added) storage_->definitions.push_back(definition);
  return symbol({entry->second, SymbolRef::Field::Named});
}

llvm::ArrayRef<Expr> Context::definitions() const { return storage_->definitions; }

Expr definition_of(const Node& node) {
  const SymbolRef symbol = SymbolRef::unpack(node.imm);
  if (node.op != Op::Symbol || symbol.field != SymbolRef::Field::Named) return {};
  return node.context->definitions()[symbol.parameter];
}

const Tensor* Context::input(std::string name, int parameter, DType type, size_t rank) {
  Tensor tensor;
  tensor.type = type;
  tensor.name = std::move(name);
  tensor.parameter = parameter;
  for (int axis = 0; axis < static_cast<int>(rank); ++axis) {
    tensor.shape.push_back(symbol({parameter, SymbolRef::Field::Size, axis}));
  }
  return add(std::move(tensor));
}

const Tensor* Context::input_list(std::string name, int parameter, DType type, size_t item_rank) {
  Tensor tensor;
  tensor.kind = Tensor::Kind::InputList;
  tensor.type = type;
  tensor.name = std::move(name);
  tensor.parameter = parameter;
  tensor.shape.resize(item_rank + 1);
  tensor.shape[0] = symbol({parameter, SymbolRef::Field::Length});
  tensor.rows = symbol({parameter, SymbolRef::Field::Rows});
  for (int axis = 0; axis < static_cast<int>(item_rank); ++axis) {
    tensor.least.push_back(symbol({parameter, SymbolRef::Field::Least, axis}));
    tensor.most.push_back(symbol({parameter, SymbolRef::Field::Most, axis}));
  }
  return add(std::move(tensor));
}

const Tensor* Context::choice(std::string name, llvm::ArrayRef<const Tensor*> items) {
  ensure(!items.empty(), "a choice needs an item");
  const Tensor*& known = storage_->choices[{items.begin(), items.end()}];
  if (known != nullptr) return known;
  Tensor tensor;
  tensor.kind = Tensor::Kind::Choice;
  tensor.type = items[0]->type;
  tensor.name = std::move(name);
  tensor.shape.resize(items[0]->rank() + 1);
  tensor.shape[0] = integer(static_cast<int64_t>(items.size()));
  tensor.items.assign(items.begin(), items.end());
  return known = add(std::move(tensor));
}

const Tensor* Context::map(std::string name, llvm::ArrayRef<Expr> axes, Expr body) {
  Tensor tensor = stage(Tensor::Kind::Map, std::move(name), axes, body);
  tensor.body = tensor.operands.pop_back_val();
  return add(std::move(tensor));
}

const Tensor* Context::scatter(std::string name, llvm::ArrayRef<Expr> shape,
                               llvm::ArrayRef<Expr> axes, Combiner combiner, Expr value, Expr mask,
                               llvm::ArrayRef<Expr> indices, Tensor::Items arrangement,
                               llvm::ArrayRef<Expr> loops) {
  Tensor tensor = stage(Tensor::Kind::Scatter, std::move(name), axes, {value, mask});
  llvm::append_range(tensor.operands, indices);
  llvm::append_range(tensor.operands, loops);
  tensor.shape.assign(shape.begin(), shape.end());
  tensor.combiner = combiner;
  tensor.arrangement = arrangement;
  return add(std::move(tensor));
}

const Tensor* Context::sort(std::string name, llvm::ArrayRef<Expr> axes, llvm::ArrayRef<Expr> keys,
                            Expr limit) {
  return add(positions(stage(Tensor::Kind::Sort, std::move(name), axes, keys), limit));
}

const Tensor* Context::scan(std::string name, llvm::ArrayRef<Expr> axes, Combiner combiner,
                            Expr value) {
  Tensor tensor = stage(Tensor::Kind::Scan, std::move(name), axes, value);
  tensor.combiner = combiner;
  return add(std::move(tensor));
}

const Tensor* Context::suppress(std::string name, llvm::ArrayRef<Expr> axes, Expr conflict,
                                Expr mask, Expr limit) {
  Tensor tensor = stage(Tensor::Kind::Suppress, std::move(name), axes, {conflict, mask});
  tensor.shape.pop_back();
  return add(positions(std::move(tensor), limit));
}

const Tensor* Context::buffer(std::string name, DType type, llvm::ArrayRef<Expr> shape) {
  Tensor tensor;
  tensor.kind = Tensor::Kind::Buffer;
  tensor.type = type;
  tensor.name = std::move(name);
  tensor.shape.assign(shape.begin(), shape.end());
  return add(std::move(tensor));
}

const Tensor* Context::add(Tensor tensor) {
  tensor.id = tensor_count();
  if (!tensor.origin) tensor.origin = origin;
  return &storage_->tensors.emplace_back(std::move(tensor));
}

uint32_t Context::tensor_count() const { return static_cast<uint32_t>(storage_->tensors.size()); }

const Tensor* Context::tensor(uint32_t id) const { return &storage_->tensors[id]; }

}  // namespace detfuse::ir

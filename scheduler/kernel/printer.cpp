#include "scheduler/kernel/printer.h"

#include <llvm/ADT/StringExtras.h>

#include "ir/core/printer.h"

namespace detfuse::scheduler {

using namespace ir;

namespace {

std::string labels(llvm::ArrayRef<const Tensor*> tensors) {
  const auto of = [](const Tensor* tensor) { return label(*tensor); };
  return llvm::join(llvm::map_range(tensors, of), ", ");
}

/// Lines of words and expressions, each after the definitions of the names that it uses.
class Lines {
 public:
  explicit Lines(llvm::ArrayRef<Expr> roots) : printer_(roots) {}

  template <class... Parts>
  void add(const Parts&... parts) {
    std::string line = indent_;
    ((line += text_of(parts)), ...);
    text += line + "\n";
  }
  void indented(llvm::function_ref<void()> body) {
    indent_ += "  ";
    body();
    indent_.resize(indent_.size() - 2);
  }
  /// `word` and then `e`; nothing if that is null.
  std::string optional(const char* word, Expr e) { return e ? word + text_of(e) : ""; }

  std::string text;

 private:
  static std::string text_of(std::string_view words) { return std::string(words); }
  static std::string text_of(int number) { return std::to_string(number); }
  static std::string text_of(const Tensor* tensor) { return label(*tensor); }
  std::string text_of(Expr e) { return printer_.print(e, indent_, text); }
  std::string text_of(llvm::ArrayRef<Expr> exprs) {
    std::vector<std::string> texts;
    for (const Expr e : exprs) texts.push_back(text_of(e));
    return llvm::join(texts, ", ");
  }

  Printer printer_;
  std::string indent_;
};

struct StatementPrinter {
  Lines& lines;

  void print(const Statements& statements) {
    lines.indented([&] {
      for (const Statement& statement : statements) std::visit(*this, statement.kind());
    });
  }

  void operator()(const Let& let) { lines.add("let ", let.var, " = ", let.value); }
  void operator()(const Loop& loop) {
    lines.add(
        "for ", loop.var, " from ", loop.begin, " below ", loop.end,
        lines.optional(" by ", loop.step), ", lanes: ", loop.lanes,
        loop.spacing() > 0 ? ", in groups this far apart: " + std::to_string(loop.spacing()) : "");
    print(loop.body);
    if (loop.until()) lines.indented([&] { lines.add("leave if ", loop.until()); });
  }
  void operator()(const Store& store) {
    lines.add(store.tensor, "[", store.offset, "] = ", store.values,
              lines.optional(", only the first ", store.count),
              lines.optional(", past the cache if ", store.nontemporal));
  }
  void operator()(const Prefetch& prefetch) {
    lines.add("prefetch ", std::to_string(prefetch.count), " from ", prefetch.tensor, "[",
              prefetch.offset, "]");
  }
  void operator()(const Branch& branch) {
    lines.add("if ", branch.condition);
    print(branch.then);
    if (!branch.otherwise.empty()) lines.add("else");
    print(branch.otherwise);
  }
  void operator()(const Barrier&) { lines.add("barrier"); }
  void operator()(const Atomic& atomic) {
    lines.add("atomic ", name_of(atomic.combiner), " of ", atomic.value, " into ", atomic.tensor,
              "[", atomic.offset, "]", lines.optional(", which was ", atomic.previous));
  }
  void operator()(const Await& await) {
    lines.add("let ", await.var, " = ", await.tensor, "[", await.offset, "], once it is at least ",
              await.least);
  }
  void operator()(const Exchange& exchange) {
    lines.add("let ", exchange.var, " = ", exchange.value, " of thread ^ ", exchange.distance);
  }
  void operator()(const Vote& vote) {
    lines.add("vote on ", vote.condition, lines.optional(", with the bits in ", vote.bits),
              lines.optional(", the total in ", vote.total),
              lines.optional(", the count before this thread in ", vote.before));
  }
  void operator()(const Claim& claim) {
    lines.add("let ", claim.var, " = ", claim.tensor, "[", claim.offset, " + ", claim.bin, "]++");
  }
};

}  // namespace

std::string to_string(llvm::ArrayRef<Group> groups) {
  std::vector<std::string> texts;
  for (const Group& group : groups) {
    Lines lines(group.values);
    lines.add(labels(group.outputs), ": stored, since ", group.reason);
    lines.indented([&] {
      lines.add("fuses ", labels(group.stages));
      if (!group.tiles.empty()) lines.add("may keep tiles of ", labels(group.tiles));
      lines.add("over (", group.axes, ")");
      for (const Expr value : group.values) lines.add(group.stage ? "operand " : "value ", value);
    });
    texts.push_back(std::move(lines.text));
  }
  return llvm::join(texts, "\n");
}

std::string to_string(const Kernel& kernel) {
  std::vector<Expr> roots = expressions_of(kernel.body);
  roots.insert(roots.end(), {kernel.when, kernel.block});
  Lines lines(roots);
  lines.add(kernel.description);
  lines.add("computes ", labels(kernel.stages));
  for (const Declined& other : kernel.declined)
    lines.add("not scheduled as \"", other.schedule, "\", since ", other.reason);
  if (!kernel.schedule.empty()) lines.add("scheduled as \"", kernel.schedule, "\"");
  lines.add("runs if ", kernel.when);
  for (const Tensor* local : kernel.locals) {
    lines.add("local ", local, ": ", name_of(local->type), "[", local->shape, "]");
  }
  lines.add("for each block ", kernel.block, " and thread ", kernel.thread);
  StatementPrinter{lines}.print(kernel.body);
  for (const Kernel& guest : kernel.guests) {
    const std::string level = kernel.chain ? ", at level " + std::to_string(guest.level) : "";
    lines.text += "\nin the same launch" + level + ": " + to_string(guest);
  }
  return std::move(lines.text);
}

}  // namespace detfuse::scheduler

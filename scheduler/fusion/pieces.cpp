#include "scheduler/fusion/pieces.h"

#include <llvm/ADT/MapVector.h>

#include "ir/core/builder.h"
#include "ir/core/rewrite.h"
#include "scheduler/analysis/seams.h"
#include "scheduler/fusion/unfold.h"

namespace detfuse::scheduler {

using namespace ir;

namespace {

/// Each piece is a kernel.
constexpr size_t kMaxPieces = 8;

/// The ends of `axis` and the seams between them, in an order that holds for all sizes.
class Edges {
 public:
  Edges(const Group& group, Expr axis, const Prover& facts)
      : group_(group), axis_(axis), facts_(facts), edges_{axis[0], axis[1]} {
    for (const Expr e : nodes_of(group.values)) {
      if (const std::optional<Seam> seam = seam_of(e, axis); seam && insert(seam->at))
        seams_[e] = *seam;
    }
  }

  size_t pieces() const { return edges_.size() - 1; }

  Group piece(size_t number) const {
    Context& context = group_.context();
    const Expr start = edges_[number];
    const Expr own =
        context.axis((Polynomial::of(edges_[number + 1]) - Polynomial::of(start)).to_expr(context));
    Rewriter answered(context, [&](Expr e, Rewriter&) {
      // The part's own position, with the start taken off again.
      const bool shifts = e.is(Op::Sub) && e[0] == axis_ && is_same(e[1], start);
      return shifts ? own : Expr();
    });
    for (const auto& [test, seam] : seams_) {
      const bool is_after = position_of(seam.at) <= number;
      answered.replace(test, literal(test, is_after == seam.holds_after));
    }
    Group piece = group_;
    *llvm::find(piece.axes, axis_) = own;
    piece.indices = substitute(piece.indices, axis_, own + start);
    piece.values = substitute(answered(piece.values), axis_, own + start);
    return piece;
  }

 private:
  static bool is_same(Expr a, Expr b) { return Polynomial::of(a) == Polynomial::of(b); }

  size_t position_of(Expr edge) const {
    return llvm::find_if(edges_, [edge](Expr e) { return is_same(e, edge); }) - edges_.begin();
  }

  /// False if its place among the others depends on sizes.
  bool insert(Expr edge) {
    if (position_of(edge) < edges_.size()) return true;
    for (size_t i = 1; i < edges_.size() && pieces() <= kMaxPieces; ++i) {
      if (!facts_.proves(le(edges_[i - 1], edge) & le(edge, edges_[i]))) continue;
      edges_.insert(edges_.begin() + i, edge);
      return true;
    }
    return false;
  }

  const Group& group_;
  Expr axis_;
  const Prover& facts_;
  Exprs edges_;
  llvm::MapVector<Expr, Seam> seams_;
};

}  // namespace

std::vector<Group> pieces_of(const Group& group, const Layouts& layouts, const Prover& facts) {
  const Group whole = unfolded(group, layouts);
  if (!hides_transposition(whole, layouts)) return {whole};
  for (const Expr axis : group.axes) {
    const Edges edges(group, axis, facts);
    if (edges.pieces() < 2 || edges.pieces() > kMaxPieces) continue;
    std::vector<Group> pieces;
    for (size_t i = 0; i < edges.pieces(); ++i) pieces.push_back(unfolded(edges.piece(i), layouts));
    const auto hides = [&](const Group& piece) { return hides_transposition(piece, layouts); };
    if (llvm::none_of(pieces, hides)) return pieces;
  }
  return {whole};
}

}  // namespace detfuse::scheduler

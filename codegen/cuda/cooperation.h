#pragma once

#include "codegen/translate/accumulators.h"

/// Translates the ways in which CUDA's threads work together.
namespace detfuse::codegen {

/// A Barrier, an Atomic, an Await, an Exchange, a Vote or a Claim. Each becomes the instruction of
/// the same name, with the fences that it asks for.
void translate_cooperative_statement(Translation& t, const scheduler::Statement& statement);

/// Combines the results of the threads that share a reduction: by exchanges within each warp, and
/// then through shared memory if there are several warps. Every thread gets the total.
void combine_across_threads(Translation& t, Accumulators& accumulators);

}  // namespace detfuse::codegen

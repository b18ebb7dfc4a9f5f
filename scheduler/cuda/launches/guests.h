#pragma once

#include "scheduler/common/backend.h"

/// What decides whether kernels can share a launch. Each function takes a kernel with its guests.
/// Those that are apart count only for `depend`.
namespace detfuse::scheduler::cuda {

/// False if that is what `condition` comes to, however the tests in it turn out; else itself.
ir::Expr without_contradiction(ir::Expr condition);

/// Uniform: the calls in which any of its parts of `level` runs.
ir::Expr calls_launching(const Kernel& kernel, size_t level = 0);

/// Whether, in some call, one of the two writes what the other reads or writes.
bool depend(const Kernel& one, const Kernel& other);

/// Whether it writes what depends on no tensor.
bool is_fill(const Kernel& kernel);

/// All blocks of a launch get the registers and shared memory of all its parts. A light kernel
/// needs so few that it does not slow the others.
bool is_light(const Kernel& kernel);

/// Whether its results have only one long axis, and it is not very heavy. Such a kernel has
/// something for each box, point or image, and is seldom the bulk of a call. One that reads only
/// a count, and fills that many rows, is as good as a table.
bool is_table(const Kernel& kernel);

/// Whether one launch has room for both, and a size of block that suits them.
bool can_host(const Kernel& host, const Kernel& guest, const Target& target);

/// Makes the parts of `guest` guests of `host`. A host that is light or a table becomes a guest
/// itself, of a kernel with no blocks of its own.
void add_guest(Kernel& host, Kernel guest, size_t level = 0);

/// Settles the size of the launch's blocks, once it has all its guests. A guest with larger ones
/// has each of them cut into several.
void fit_guests(Kernel& host);

/// A kernel with no blocks of its own, which is named after `first`.
Kernel empty_host(const Kernel& first);

}  // namespace detfuse::scheduler::cuda

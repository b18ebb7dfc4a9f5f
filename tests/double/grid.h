#pragma once

#include <cstdint>
#include <vector>

#include "tests/double/compiler.h"
#include "tests/double/control.h"
#include "tests/double/memory.h"

namespace cudouble {

/// CUDA's uint3.
struct Triple {
  unsigned x = 0;
  unsigned y = 0;
  unsigned z = 0;

  uint64_t volume() const { return uint64_t{x} * y * z; }
};

struct Grid {
  const HostKernel* kernel = nullptr;
  Triple blocks;
  Triple threads;
  std::vector<uint64_t> arguments;
  int device = 0;
  /// Decides the order of blocks, warps and lanes.
  uint64_t seed = 0;
  /// If not null, the kernel must be traced.
  CudoubleProfile* profile = nullptr;
};

/// Runs one block at a time, its threads as fibers, each until it ends or has to wait for others.
/// Throws a Fault at the first thing that goes wrong. Only one grid may run at a time.
void run_grid(const Grid& grid, Memory& memory);

}  // namespace cudouble

#pragma once

#include "runtime/device/device.h"
#include "tests/fuzz/campaign.h"

namespace detfuse::fuzz {

/// Random programs on `device`, against the reference interpreter: values and errors alike. On the
/// CPU they run between guard pages.
Subject programs_on(Device device);

/// The gradients of random programs, against finite differences. Both are interpreted, so nothing
/// is compiled.
Subject gradients();

/// Random integer expressions. What the simplifier, the intervals, the magnitudes and the prover
/// say of them must hold wherever they are evaluated.
Subject index_arithmetic();

/// Kept files with changes to their ops, arguments, examples and bytes, and valid checksums. Each
/// must be refused, or else compile with none of its text in the source and run between guard
/// pages.
Subject saved_files();

}  // namespace detfuse::fuzz

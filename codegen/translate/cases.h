#pragma once

#include "codegen/translate/vector_loops.h"

namespace detfuse::codegen {

/// Translates the body of a vector loop, if it only stores values that are picked among costly
/// cases by a condition that is the same in all lanes. It branches on that, so that only one case
/// is worked out. Gives false, and makes no statement, for any other body.
///
///     before:  y[c, i] = c < 4 ? f(a[c, i]) : g(b[c, i])
///     after:   if c < 4:  y[c, i] = f(a[c, i]);  else:  y[c, i] = g(b[c, i])
bool translate_by_cases(Translation& t, const scheduler::Loop& loop);

}  // namespace detfuse::codegen

#pragma once

#include "codegen/translate/translation.h"

namespace detfuse::codegen {

/// Translates a Store into the kind of store that suits its address.
///
///     y[2 * i] = a, b      =>    store(p, (a[0], b[0], a[1], b[1]...))
///     y[w * i] = a, b      =>    transposed_store(p, w, a, b), if i has two lanes
///     y[index[i]] = a      =>    store(offset(y, load(q)), a)
void translate_store(Translation& t, const scheduler::Store& store);

}  // namespace detfuse::codegen

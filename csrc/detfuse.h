#pragma once

// The whole public C++ API.

// IWYU pragma: begin_exports
#include "csrc/dlpack.h"
#include "csrc/graph.h"
#include "csrc/ops/creation.h"
#include "csrc/ops/detection.h"
#include "csrc/ops/elementwise.h"
#include "csrc/ops/gradient.h"
#include "csrc/ops/indexing.h"
#include "csrc/ops/iou.h"
#include "csrc/ops/join.h"
#include "csrc/ops/lidar.h"
#include "csrc/ops/masks.h"
#include "csrc/ops/maths.h"
#include "csrc/ops/primitives.h"
#include "csrc/ops/reductions.h"
#include "csrc/ops/resample.h"
#include "csrc/ops/rotated.h"
#include "csrc/ops/sampling.h"
#include "csrc/ops/scatter.h"
#include "csrc/ops/sorting.h"
#include "csrc/ops/views.h"
#include "ir/error.h"
#include "runtime/deferred.h"
#include "runtime/memory.h"
// IWYU pragma: end_exports

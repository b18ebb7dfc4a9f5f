"""The public names of `detfuse`.

The package's `__init__` also loads `detfuse.torch`. So the code in there imports this module, as
`df`, where a user would import the package.
"""

from . import cuda as cuda
from . import ops as ops
from ._arrays import op_table as _op_table
from ._arrays.array import Array as Array
from ._arrays.dtypes import DType as DType
from ._arrays.tensor import Tensor as Tensor
from ._calls.fused import *
from ._core import Kernel as Kernel
from ._core import Plan as Plan
from ._hosts import *
from ._ops.tensor.activations import *
from ._ops.tensor.creation import *
from ._ops.tensor.elementwise import *
from ._ops.tensor.gradient import *
from ._ops.tensor.indexing import *
from ._ops.tensor.losses import *
from ._ops.tensor.maths import *
from ._ops.tensor.normalization import *
from ._ops.tensor.pooling import *
from ._ops.tensor.primitives import *
from ._ops.tensor.products import *
from ._ops.tensor.rearranging import *
from ._ops.tensor.reductions import *
from ._ops.tensor.resample import *
from ._ops.tensor.scatters import *
from ._ops.tensor.sorting import *
from ._ops.tensor.statistics import *
from ._ops.tensor.views import *
from ._stats import *
from .errors import *

bool = DType.BOOL
uint8 = DType.UINT8
int8 = DType.INT8
uint16 = DType.UINT16
int16 = short = DType.INT16
int32 = DType.INT32
int64 = long = DType.INT64
float16 = half = DType.FLOAT16
bfloat16 = DType.BFLOAT16
float32 = DType.FLOAT32
float64 = double = DType.FLOAT64


_op_table.fill(globals())

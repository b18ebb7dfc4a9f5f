"""What needs PyTorch. Importing this package imports it; `import detfuse` does not."""

# First, since this registers the ops, which imports modules of this package.
import torch as _torch  # noqa: F401

from ._accelerate import accelerate as accelerate
from ._accelerate import restore as restore
from ._patched import patched as patched
from ._report import Report as Report

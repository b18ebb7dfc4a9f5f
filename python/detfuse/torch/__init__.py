"""What needs PyTorch. Importing this package imports it; `import detfuse` does not."""

# First, since this registers the ops, which imports modules of this package.
import torch as _torch  # noqa: F401

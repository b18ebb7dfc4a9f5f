"""Random Python functions, which must do under `fuse` what they do in eager mode, or refuse."""

"""What can be known of a CUDA kernel's speed without a GPU, from the driver double and NVRTC."""

"""The benchmarks that `./dev bench` and `./dev gpu-report` run.

The modules at this level are the commands and their parts. Each folder imports only from those
that stand before it in this list:

- `inputs`: seeded boxes, images and LiDAR sweeps.
- `workloads`: the functions that are timed.
- `user_code`: jobs in plain PyTorch.
- `peers`: the same functions as other libraries run them.
- `detectors`: whole models with random weights.
- `measure`: timing, memory and op counts, and the targets.
- `reports`: tables and charts.
- `cuda_model`: checks of CUDA kernels that need no GPU.
"""

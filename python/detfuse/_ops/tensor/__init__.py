"""The functions of `detfuse`, most of which follow PyTorch's. There is a file for each family."""

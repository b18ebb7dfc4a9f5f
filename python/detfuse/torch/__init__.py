"""What needs PyTorch. Importing this package imports it; `import detfuse` does not."""

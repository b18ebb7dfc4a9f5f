"""Helpers of test_op_info.py."""

"""Detection code as users write it, in plain PyTorch. Nothing here knows of detfuse."""

from . import assorted, detr, images, lidar, yolo
from .job import JOBS, Job, step

__all__ = ["JOBS", "Job", "assorted", "detr", "images", "lidar", "step", "yolo"]

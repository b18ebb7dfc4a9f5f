"""Seeded boxes, images and LiDAR sweeps."""

"""The steps that detectors share, whichever library they are from.

Each works on a whole batch. An image's objects, proposals or detections fill the first of a fixed
number of slots, and their counts stay on the device. So no step waits for the GPU.
"""

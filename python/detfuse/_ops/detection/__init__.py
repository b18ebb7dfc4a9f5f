"""The functions of `detfuse.ops`, which work on boxes, masks, lanes, images and point clouds."""

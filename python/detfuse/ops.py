"""In the detection ops, boxes are (x1, y1, x2, y2), and sizes are (height, width).

Coordinates, areas and sums are never computed in a half type. Outputs have the features' type.
"""

from ._ops.detection.boxes import *
from ._ops.detection.iou import *
from ._ops.detection.lidar import *
from ._ops.detection.rotated import *
from ._ops.detection.sampling import *

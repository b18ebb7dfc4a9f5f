"""Detection ops. Boxes are (x1, y1, x2, y2), and sizes are (height, width).

Coordinates, areas and sums are never computed in a half type. Outputs have the features' type.
"""

from ._detection import *
from ._iou import *
from ._lidar import *
from ._rotated import *
from ._sampling import *

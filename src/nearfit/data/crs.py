"""Stand-ins for unregistered reference systems, and a check on those that a file holds."""

import re

import numpy as np
from pyproj import CRS
from pyproj.crs import is_wkt

from nearfit.numerics.arrays import Floats

_GRID_PATH = re.compile(
    r"(?:PARAMETERFILE|PROJ4_GRIDS|(?:grids|init|file|model)\s*=)[^\]]*[/\\]", re.I
)


def _flat(name: str) -> CRS:
    return CRS.from_wkt(
        f'ENGCRS["{name}",EDATUM["{name}"],CS[Cartesian,2],'
        'AXIS["x",east,ORDER[1]],AXIS["y",north,ORDER[2]],LENGTHUNIT["unknown",1]]'
    )


PLANAR = _flat("Planar coordinates")
"""A flat plane in the data's own units: distances are Euclidean."""

UNSTATED = _flat("Unstated coordinates")
"""Numbers that may be degrees or planar: a distance needs the user to say which."""


def unstated_crs(x: Floats, y: Floats) -> CRS:
    """The stand-in for coordinates that came with no reference system."""
    return UNSTATED if could_be_degrees(x, y) else PLANAR


def could_be_degrees(x: Floats, y: Floats) -> bool:
    # Either order counts, and so do a few stray values: neither may pass silently as planar.
    sizes = np.abs([x, y])[:, np.isfinite(x) & np.isfinite(y)]
    if not sizes.size:
        return True
    narrow, wide = sorted(np.quantile(sizes, 0.95, axis=1, method="lower"))
    return bool(narrow <= 90 and wide <= 360)


def check_crs(crs: str | None) -> None:
    """PROJ opens the files that a reference system names, so none may name a folder."""
    if crs is not None and (not is_wkt(crs) or _GRID_PATH.search(crs)):
        raise ValueError("a reference system is not WKT, or names a path")

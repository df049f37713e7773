"""Tell what a file holds from its first bytes, where its name says nothing or is wrong."""

import re
from importlib.util import find_spec
from pathlib import Path

from datamodules.extras import optional
from datamodules.storage.files import reading
from datamodules.storage.hdf5 import open_hdf5

_OTHER_FORMATS = {
    rb"PK\x03\x04": "a zip archive. Unzip it, and give the files that it holds",
    rb"\x1f\x8b": "compressed with gzip. Unpack it with `gunzip`",
    rb"GRIB": "GRIB. Convert it to NetCDF, as with `cdo -f nc4 copy` or xarray's engine cfgrib",
    rb"(?i)(\xef\xbb\xbf)?\s*<(!doctype|html|head|\?xml)": "a web page in HTML or XML, such as an error or a login. "
    "Download it again",
    rb"\Z": "empty, as after a failed copy. Replace it, or leave it out",
}


def is_hdf5(path: Path) -> bool:
    """Whether it is HDF5, as NetCDF 4 is too."""
    return _start(path).startswith(b"\x89HDF\r\n\x1a\n")


def is_netcdf(path: Path) -> bool:
    """Whether it is NetCDF 3, or HDF5 with the axes of NetCDF 4."""
    if not is_hdf5(path):
        return bool(re.match(rb"CDF[\x01\x02\x05]", _start(path)))
    h5py = optional("h5py", "cubes")
    with reading(path), open_hdf5(Path(path)) as file:
        own = (file[name] for name in file if isinstance(file.get(name, getlink=True), h5py.HardLink))
        return "_NCProperties" in file.attrs or any(isinstance(item, h5py.Dataset) and item.is_scale for item in own)


def other_format(path: Path) -> str:
    """Say what a download is, and what to do, if it is one of the things that come in place of NetCDF."""
    if (start := _start(path)).startswith(b"CDF\x05") and not find_spec("netCDF4"):
        return "It is CDF-5. Install the package netCDF4, or convert it with `nccopy -k nc4`."
    return next((f"It is {what}." for mark, what in _OTHER_FORMATS.items() if re.match(mark, start)), "")


def _start(path: Path) -> bytes:
    with reading(path), path.open("rb") as file:
        return file.read(256)

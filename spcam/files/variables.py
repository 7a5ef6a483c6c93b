"""The arrays in a .npz or MATLAB file. A field of a struct is named `struct.field`."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from spcam.arrays import Array
from spcam.files import arrays, limits

SUFFIXES = (".npz", ".mat")
_NUMERIC_CLASSES = ("double", "single", "int", "uint")


@dataclass(frozen=True)
class Variable:
    path: Path
    shape: tuple[int, ...]
    is_numeric: bool  # otherwise it is text
    _read: Callable[[], Any]

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def load(self) -> Array:
        """The values, without axes of length 1."""
        limits.check_loaded(self.path, 8 * self.size)
        return np.asarray(self._read()).squeeze()


type _Variables = Iterator[tuple[str, Variable]]


def list_variables(path: Path) -> dict[str, Variable]:
    """MATLAB objects, such as tables and function handles, are left out."""
    if path.suffix.lower() == ".npz":
        return {
            name: Variable(path, shape, True, partial(_read_npz_member, path, name))
            for name, shape in arrays.list_npz_shapes(path).items()
        }
    from scipy.io import matlab

    try:
        is_hdf5 = matlab.matfile_version(path, appendmat=False)[0] == 2
        return dict(_list_hdf5_variables(path) if is_hdf5 else _list_classic_variables(path))
    except matlab.MatReadError as error:
        raise EOFError(error) from error


def _read_npz_member(path: Path, name: str) -> Any:
    with np.load(path, allow_pickle=False) as archive:
        return archive[name]


def _list_classic_variables(path: Path) -> _Variables:
    from scipy.io import loadmat, matlab

    def read_variable(name: str) -> Any:
        return loadmat(path, variable_names=[name], simplify_cells=True, appendmat=False)[name]

    try:
        contents = matlab.whosmat(path, appendmat=False)
    except TypeError:  # SciPy cannot list a file that holds an object, but it can load it
        limits.check_loaded(path, path.stat().st_size)
        for name, value in loadmat(path, squeeze_me=True, appendmat=False).items():
            if not name.startswith("__"):
                yield from _flatten_value(path, name, value)
        return
    for name, shape, matlab_class in contents:
        if matlab_class in ("struct", "cell", "char"):
            limits.check_loaded(path, path.stat().st_size)
            loaded = loadmat(path, variable_names=[name], squeeze_me=True, appendmat=False)
            yield from _flatten_value(path, name, loaded[name])
        elif matlab_class.startswith(_NUMERIC_CLASSES) and not name.startswith("__"):
            yield name, Variable(path, shape, True, partial(read_variable, name))


def _flatten_value(path: Path, name: str, value: Any) -> _Variables:
    """A cell array or struct array of equal shapes is stacked along a new first axis."""
    from scipy.io.matlab import MatlabOpaque

    if isinstance(value, MatlabOpaque):
        return
    values = np.asarray(value)
    if values.dtype.names:
        for field in values.dtype.names:
            yield from _flatten_value(path, f"{name}.{field}", values[field])
    elif values.dtype.kind in "iufU":
        yield name, Variable(path, values.shape, values.dtype.kind != "U", lambda: values)
    elif values.dtype.kind == "O" and values is value:
        if values.size == 1:
            yield from _flatten_value(path, name, values.item())
        elif len({np.shape(item) for item in values.flat}) == 1 and all(
            np.asarray(item).dtype.kind in "iuf" for item in values.flat
        ):
            yield from _flatten_value(path, name, np.array(values.tolist()))


def _list_hdf5_variables(path: Path) -> _Variables:
    """Version 7.3 is HDF5, in which a struct is a group and the axes are reversed."""
    import h5py

    def read_dataset(name: str, is_text: bool) -> Any:
        with h5py.File(path, "r") as file:
            values = file[name][()].T
        return "".join(map(chr, values.ravel())) if is_text else values

    found: dict[str, Variable] = {}

    def add_dataset(name: str, node: Any) -> None:
        matlab_class = np.bytes_(node.attrs.get("MATLAB_class", "double")).decode()
        is_plain = isinstance(node, h5py.Dataset) and node.dtype.kind in "iuf" and not name.startswith("#")
        # External and virtual datasets would read other files.
        if not is_plain or node.external or node.is_virtual or "MATLAB_empty" in node.attrs:
            return
        if (is_text := matlab_class == "char") or matlab_class.startswith(_NUMERIC_CLASSES):
            reader = partial(read_dataset, name, is_text)
            found[name.replace("/", ".")] = Variable(path, node.shape[::-1], not is_text, reader)

    with h5py.File(path, "r") as file:
        file.visititems(add_dataset)
    yield from found.items()

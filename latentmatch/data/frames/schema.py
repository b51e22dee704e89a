"""A table's columns as they were fitted."""

import warnings
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from . import text
from .columns import Column, infer_column
from .layout import check_layout, decimal_mark
from .reading import Cells, Dtype, is_frame, library_of, names_of, plain, read_block, read_cells
from .writing import patch_column, replace_columns, write_column, write_frame

ARRAYS = "objects", "strings"  # what `library_of` calls NumPy arrays


@contextmanager
def _naming(name: Any) -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        raise ValueError(f"Column {name!r} {error}") from None


def _read_table(X: Any) -> list[Cells]:
    table = []
    for position, name in enumerate(names_of(X)):
        with _naming(name):
            table.append(cells := read_cells(X, position))
            if cells.values.dtype.kind == "O":
                _ = cells.distinct  # nested values are refused here, by name
    return table


def blank_rows(X: Any) -> np.ndarray:
    """A mask of the rows in which every cell is empty. They are no data, so drop them to fit."""
    blank = np.ones(len(X), bool)
    for position, name in enumerate(names_of(X)):
        if not blank.any():
            break
        with _naming(name):
            cells = read_cells(X, position)
            words = cells.values.dtype.kind == "O"
            blank &= ~(cells.among([*map(bool, cells.texts)]) if words else cells.present)
    return blank


@dataclass(frozen=True)
class Schema:
    """The way from a frame to a float64 matrix of its `kept` columns, and back."""

    columns: tuple[Column, ...]
    library: str

    @classmethod
    def infer(cls, X: Any, numbers_as_categories: Iterable[Any] = ()) -> "Schema":
        """Read a frame's columns. Those named in `numbers_as_categories` become categories."""
        names = [plain(name) for name in names_of(X)]
        chosen = [plain(name) for name in numbers_as_categories]
        if absent := [name for name in chosen if name not in names]:
            raise ValueError(
                f"The table has no column {text.listed(absent)} to take as categories."
            )
        if not len(X) or not names:
            raise ValueError(f"The table is empty: it has {len(X)} rows and {len(names)} columns.")
        table = _read_table(X)
        check_layout(X, names, table)
        mark, columns = decimal_mark(names, table), []
        for name, cells in zip(names, table, strict=True):
            with _naming(name):
                column, note = infer_column(name, cells, name in chosen, mark)
            if note:
                warnings.warn(f"Column {name!r} {note}", stacklevel=2)
            columns.append(column)
        if all(column.role == "omitted" for column in columns):
            raise ValueError(
                f"No column is left to learn from: each of {text.listed(names)} is empty, or text "
                "that is nearly all distinct."
            )
        return cls(tuple(columns), library_of(X))

    @cached_property
    def kept(self) -> tuple[Column, ...]:
        """The matrix's columns."""
        return tuple(column for column in self.columns if column.role != "omitted")

    @cached_property
    def _names(self) -> list[Any]:
        return [column.name for column in self.columns]

    @cached_property
    def _positions(self) -> np.ndarray:
        return np.flatnonzero([column.role != "omitted" for column in self.columns])

    @cached_property
    def _plain(self) -> np.ndarray:
        return np.array([column.is_plain for column in self.columns])

    def to_numbers(self, X: Any, warn: bool = True) -> np.ndarray:
        """`(n, len(kept))`: a category is its level's index; gaps and unknown levels are NaN."""
        return self.read(X, warn)[0]

    def unknown(self, X: Any) -> np.ndarray:
        """`(n, len(kept))`: the cells that hold a level which is new, or was too rare to store."""
        return self.read(X, warn=False)[1]

    def missing(self, X: Any) -> np.ndarray:
        """`(n, len(kept))`: the cells that hold nothing."""
        numbers, unknown = self.read(X, warn=False)
        return np.isnan(numbers) & ~unknown

    def read(self, X: Any, warn: bool = True) -> tuple[np.ndarray, np.ndarray]:
        """`to_numbers` and `unknown` in one pass."""
        numbers = self._read_array(X) if not is_frame(X) else np.empty((len(X), len(self.kept)))
        unknown = np.zeros(numbers.shape, bool)
        if is_frame(X):
            self._check_names(X)
            found, block = read_block(X, self._plain)
            found = found[self._positions]
            numbers[:, slice(None) if found.all() else found] = block
            for index in np.flatnonzero(~found):
                column = self.kept[index]
                with _naming(column.name):
                    cells = read_cells(X, int(self._positions[index]))
                    numbers[:, index], unknown[:, index] = column.encode(cells)
                if warn and unknown[:, index].any():
                    _warn_of_new_levels(column, cells, unknown[:, index])
        if (infinite := np.isinf(numbers).any(0)).any():
            names = text.listed(self.kept[index].name for index in np.flatnonzero(infinite))
            raise ValueError(
                f"Column {names} holds infinity. Replace it with a number or with NaN."
            )
        return numbers, unknown

    def _read_array(self, X: Any) -> np.ndarray:
        typed = [c.name for c in self.kept if c.role != "number" or c.unit]
        if any(c.unit or not (c.role == "number" or c.is_flag) for c in self.kept):
            raise ValueError(
                f"The model was fitted on a table in which {text.listed(typed)} are not plain "
                "numbers. Pass a frame with the same columns."
            )
        array = np.asarray(X)
        if array.ndim != 2 or array.shape[1] != len(self.columns) or array.dtype.kind == "c":
            raise ValueError(
                f"Expected real rows of {len(self.columns)} features, as at fit, got "
                f"{array.dtype} of shape {array.shape}. Reshape your data."
            )
        numbers = array[:, self._positions].astype(np.float64, order="C")
        for index in np.flatnonzero(~self._plain[self._positions]):
            column, values = self.kept[index], numbers[:, index]
            if not column.is_flag:
                numbers[:, index] = column.encode(read_cells(array, int(self._positions[index])))[0]
            elif not (np.isin(values, (0, 1)) | np.isnan(values)).all():
                raise ValueError(f"Column {column.name!r} is boolean, so it must hold 0 or 1.")
        return numbers

    @property
    def nameless(self) -> bool:
        """Whether it was made from an array, whose columns have no names."""
        return self.library in ARRAYS

    def _check_names(self, X: Any) -> None:
        if (names := names_of(X)) == self._names:
            return
        nameless = self.nameless or library_of(X) in ARRAYS
        given, fitted = ([str(plain(n)).strip() for n in some] for some in (names, self._names))
        if given == fitted or (nameless and len(given) == len(fitted)):
            return
        lacking, extra = Counter(fitted) - Counter(given), Counter(given) - Counter(fitted)
        if not lacking and not extra:
            moved = [name for name, other in zip(given, fitted, strict=True) if name != other]
            raise ValueError(
                f"The columns must be in the same order as at fit, but {text.listed(moved)} moved."
            )
        faults = [("Missing", lacking), ("Not seen at fit", extra)]
        listed = " ".join(f"{fault}: {text.listed(some)}." for fault, some in faults if some)
        raise ValueError(f"The columns are not those of the fit. {listed}")

    def _check_numbers(self, numbers: Any, like: Any) -> np.ndarray:
        numbers = np.asarray(numbers, np.float64)
        shape = (len(like if is_frame(like) else numbers), len(self.kept))
        if numbers.shape != shape:
            raise ValueError(f"Expected numbers of shape {shape}, got {numbers.shape}.")
        return numbers

    def _write(self, column: Column, numbers: np.ndarray, library: str, exact: bool = True) -> Any:
        cells = column.decode(numbers, exact)
        if column.unit and column.spelling:
            cells.values = text.spell(cells.values, column.spelling, column.dtype.zone)
            cells.dtype = Dtype(cells.dtype.native)
        if library != self.library:
            cells.dtype = replace(cells.dtype, native="")
        return write_column(library, cells)

    def to_frame(self, numbers: np.ndarray, like: Any = None, exact: bool = True) -> Any:
        """A frame of the fit's library, or of `like`'s and with its index.

        Without `exact`, whole numbers come back as float64, unrounded.
        """
        library, numbers = library_of(like) or self.library, self._check_numbers(numbers, like)
        kept, gaps = iter(numbers.T), np.full(len(numbers), np.nan)
        columns = [
            self._write(column, gaps if column.role == "omitted" else next(kept), library, exact)
            for column in self.columns
        ]
        return write_frame(library, self._names, columns, like)

    def fill(self, X: Any, numbers: np.ndarray) -> Any:
        """A copy of `X` whose missing cells are taken from `numbers`."""
        numbers, library = self._check_numbers(numbers, X), library_of(X)
        wanted = self.missing(X) & ~np.isnan(numbers)
        filled = {}
        for index in np.flatnonzero(wanted.any(0)):
            column, position, rows = self.kept[index], int(self._positions[index]), wanted[:, index]
            old = read_cells(X if library else np.asarray(X), position)
            if library and not old.present.any() and old.dtype.native != column.dtype.native:
                # An empty column's dtype is an accident, and may not hold the values.
                filled[position] = self._write(column, numbers[:, index], library)
                continue
            new = _as_in(old, column, numbers[rows, index])
            filled[position] = (
                patch_column(X, position, rows, write_column(library, new))
                if library
                else patch_column(np.asarray(X), position, rows, new.values)
            )
        if library:
            return replace_columns(X, filled, names_of(X))
        array = np.array(X)
        for position, values in filled.items():
            array[:, position] = values
        return array

    def to_json(self) -> dict[str, Any]:
        """Dicts, lists and scalars for `json.dumps`."""
        columns = [{k: _lists(v) for k, v in asdict(column).items()} for column in self.columns]
        return {"library": self.library, "columns": columns}

    @classmethod
    def from_json(cls, saved: dict[str, Any]) -> "Schema":
        columns = []
        for column in saved["columns"]:
            fields = {key: _tuples(value) for key, value in column.items()}
            fields["dtype"] = Dtype(**fields["dtype"])
            columns.append(Column(**fields))
        return cls(tuple(columns), saved["library"])


def _lists(value: Any) -> Any:
    return [*map(_lists, value)] if isinstance(value, tuple) else value


def _tuples(value: Any) -> Any:
    return tuple(map(_tuples, value)) if isinstance(value, list) else value


def _as_in(old: Cells, column: Column, numbers: np.ndarray) -> Cells:
    """Cells from `numbers` that can stand among `old`, whose dtype may not be the fit's."""
    new, kind = column.decode(numbers), old.values.dtype.kind
    values, zone = new.values, column.dtype.zone
    words = kind == "O" and (column.spelling or any(isinstance(v, str) for v in old.distinct[0]))
    if column.role == "number" and words:
        values, zone = text.spell(values, column.spelling, zone), ""
    elif kind in "iu" and values.dtype.kind == "f" and old.dtype.native != "object":
        values = replace(column, dtype=old.dtype).decode(numbers).values
    return Cells(values, new.present, Dtype("object" * (old.dtype.native == "object"), zone=zone))


def _warn_of_new_levels(column: Column, cells: Cells, unknown: np.ndarray) -> None:
    # Rare levels are not stored, so a level is surely new only if it has more rows than they had.
    values, places = cells.distinct
    counts = np.bincount(places[unknown[cells.present]])
    if new := [values[place] for place in np.flatnonzero(counts > column.rare)]:
        warnings.warn(
            f"Column {column.name!r} holds levels that the fit did not learn: {text.listed(new)}. "
            "They are read as missing.",
            stacklevel=4,
        )

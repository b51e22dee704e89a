"""From what a container holds or yields to tensors of rows and arrays of labels."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from scipy.sparse import issparse
from sklearn.utils import check_array
from torch import Tensor
from torch.utils.data import default_collate

Block = tuple[Tensor, np.ndarray | None]  # rows in their own dtype, and their labels

# Types that torch can store, but not reduce or not compute with accurately.
_WIDER = {
    torch.bool: torch.int8,
    torch.uint16: torch.int32,
    torch.uint32: torch.int64,
    torch.uint64: torch.int64,
    torch.float16: torch.float32,
    torch.bfloat16: torch.float32,
}


def as_labels(y: Any) -> np.ndarray:
    """Labels in NumPy. A single label or a single column becomes shape `(n,)`."""
    labels = np.asarray(y.detach().cpu() if isinstance(y, Tensor) else y)
    return labels[:, 0] if labels.shape[1:] == (1,) else np.atleast_1d(labels)


def as_array(X: Any) -> Any:
    """Real numbers whose rows can be indexed. A tensor or an array of them is not copied."""
    if isinstance(X, list | tuple) and X and isinstance(X[0], Tensor):
        if len({getattr(item, "shape", None) for item in X}) > 1:
            raise ValueError("The tensors differ in shape. Of a batch (rows, labels), pass rows.")
        X = torch.stack(list(X))
    if issparse(X):
        return X.tocsr()  # made dense block by block
    if isinstance(X, Tensor) and X.layout != torch.strided:
        raise TypeError("Sparse tensors are not supported. Pass dense rows, or a SciPy matrix.")
    if np.ma.is_masked(X):
        raise ValueError("The input has masked entries. Fill or drop them.")
    if isinstance(X, Tensor):
        return X
    if isinstance(X, np.ndarray) and X.dtype.kind in "biuf" and X.ndim > 1 and X.size:
        return np.asarray(X)
    if hasattr(X, "columns") and hasattr(X, "items") and len(X):  # a DataFrame, without pandas
        _check_columns(X)
    return _as_numbers(X)


def _check_columns(frame: Any) -> None:
    unfit = [f"{name!r} ({column.dtype})" for name, column in frame.items() if _is_unfit(column)]
    if unfit:
        listed = ", ".join(unfit[:10]) + (f" and {len(unfit) - 10} more" if unfit[10:] else "")
        raise ValueError(
            f"These columns do not hold real numbers: {listed}. Drop them, or encode their "
            "strings and dates as numbers."
        )


def _is_unfit(column: Any) -> bool:
    if column.dtype.kind in "biuf":
        return False
    try:
        _as_numbers(column.to_frame())  # objects, categories and strings may yet hold numbers
    except (TypeError, ValueError):
        return True
    return False


def _as_numbers(X: Any) -> np.ndarray:
    if hasattr(getattr(X, "sparse", None), "to_dense"):  # a DataFrame of sparse columns alone
        X = X.sparse.to_dense()
    array = check_array(X, allow_nd=True, ensure_all_finite=False, input_name="X")
    if array.dtype.kind in "mM":
        raise ValueError(f"The input must be numbers, got {array.dtype}.")
    return array if array.dtype.kind in "biuf" else array.astype(np.float64)


def as_rows(rows: Any) -> Tensor:
    """A tensor that torch can compute with, in the dtype of `rows` where that is one."""
    if not isinstance(rows, Tensor):
        rows = rows.toarray() if issparse(rows) else np.asarray(rows)
        dtype = np.dtype(np.float64) if rows.itemsize > 8 else rows.dtype.newbyteorder("=")
        rows = np.require(rows, dtype, ["C", "A", "W"])
        rows = torch.from_numpy(rows.copy() if min(rows.strides, default=0) < 0 else rows)
    if not 2 <= rows.ndim <= 4 or 0 in rows.shape[1:] or rows.is_complex():
        raise ValueError(
            "Expected real rows (n, features) or images (n, H, W) or (n, C, H, W), got "
            f"{rows.dtype} of shape {tuple(rows.shape)}. Reshape your data."
        )
    return rows.detach().to(_WIDER.get(rows.dtype, rows.dtype)).contiguous()


def collate(items: list[Any]) -> Any:
    """Stack a dataset's items. A list of plain numbers is a row, not a (row, label) pair."""
    if isinstance(items[0], list | tuple) and not np.isscalar(items[0][0]):
        return [collate(list(field)) for field in list(zip(*items, strict=True))[:2]]
    return default_collate(items) if isinstance(items[0], Tensor | Mapping) else np.array(items)


def unpack(batch: Any) -> Block:
    """The rows of a collated batch, and its labels if it has any."""
    if isinstance(batch, Mapping):
        raise TypeError(
            f"The data yields dicts with keys {list(batch)}. Yield a row or (row, label)."
        )
    if not isinstance(batch, list | tuple):
        return as_rows(batch), None
    labelled = len(batch) > 1 and isinstance(batch[1], Tensor | np.ndarray | list | tuple)
    return as_rows(batch[0]), as_labels(batch[1]) if labelled else None

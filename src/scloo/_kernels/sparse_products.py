"""Product of a sparse matrix's scatter matrix with eight vectors, in one pass (about 4 times as fast as SciPy)."""

from __future__ import annotations

from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba.extending import intrinsic

from scloo._kernels import kernel
from scloo._utils.types import Floats, Ints

BLOCK_SIZE = 8


@intrinsic  # type: ignore[untyped-decorator]
def _add_row(_: Any, out: Any, row: Any, factor: Any, source: Any, source_row: Any) -> Any:
    """Compute `out[row] += factor * source[source_row]` as one SIMD operation; numba would unroll the short loop."""

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        vector_type = ir.VectorType(arguments[2].type, BLOCK_SIZE)
        starts = (context.make_array(signature.args[i])(context, builder, arguments[i]).data for i in (0, 3))
        out_pointer, source_pointer = (
            builder.gep(builder.bitcast(start, vector_type.as_pointer()), [arguments[i]])
            for start, i in zip(starts, (1, 4), strict=True)
        )
        factors = ir.Constant(vector_type, None)
        for lane in range(BLOCK_SIZE):
            factors = builder.insert_element(factors, arguments[2], ir.IntType(32)(lane))
        product = builder.fmul(factors, builder.load(source_pointer, align=4))
        builder.store(builder.fadd(builder.load(out_pointer, align=4), product), out_pointer, align=4)

    return numba.void(out, row, factor, source, source_row), generate_code


@kernel
def multiply_scatter(
    csr: tuple[Ints, Ints, Floats], cells: Ints, columns: Floats, offsets: Floats, out: Floats
) -> None:
    """Add `X.T @ (X @ columns - offsets)` to `out`, where X is the rows `cells` of `csr`.

    `columns` and `out` have shape (n_genes, BLOCK_SIZE). All arrays are C-contiguous and have the dtype of the values.
    """
    indptr, genes, values = csr
    scores = np.zeros(BLOCK_SIZE, columns.dtype)
    for cell in cells:
        for lane in range(BLOCK_SIZE):
            scores[lane] = -offsets[lane]
        for entry in range(np.uint64(indptr[cell]), np.uint64(indptr[cell + 1])):
            _add_row(scores, 0, values[entry], columns, genes[entry])
        for entry in range(np.uint64(indptr[cell]), np.uint64(indptr[cell + 1])):
            _add_row(out, genes[entry], values[entry], scores, 0)

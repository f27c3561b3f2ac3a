"""Linear combinations of basis vectors, where each row has its own bases and its own coefficients."""

from neurond_models.data import Array
from neurond_models.kernels.compiler.binding import op


@op
def add_basis_terms(start: int, stop: int, coefficients: Array, bases: Array, outputs: Array) -> None:
    """Compute `outputs[row] += coefficients[row] @ bases[row]`.

    Range: rows.
    coefficients: (row_count, basis_count)
    bases: (row_count, basis_count or more, output_count)
    outputs: (row_count, output_count)
    """
    for row in range(start, stop):
        for column in range(outputs.shape[1]):
            total = outputs[row, column]
            for basis in range(coefficients.shape[1]):
                total += coefficients[row, basis] * bases[row, basis, column]
            outputs[row, column] = total


@op
def project_onto_bases(start: int, stop: int, values: Array, bases: Array, projections: Array) -> None:
    """Compute `projections[row] = bases[row] @ values[row]`, which is the backward pass of `add_basis_terms`.

    Range: rows.
    values: (row_count, output_count)
    bases: (row_count, basis_count or more, output_count)
    projections: (row_count, basis_count)
    """
    for row in range(start, stop):
        for basis in range(projections.shape[1]):
            total = values[row, 0] * bases[row, basis, 0]
            for column in range(1, values.shape[1]):
                total += values[row, column] * bases[row, basis, column]
            projections[row, basis] = total

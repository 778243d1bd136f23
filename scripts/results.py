"""Reads the profiler's JSON."""

from typing import Any, NamedTuple


class Row(NamedTuple):
    suite: str
    name: str
    shape: str
    kerf_us: float
    cublas_us: float

    @property
    def ratio(self) -> float:
        return self.cublas_us / self.kerf_us


def compared_rows(results: dict[str, Any]) -> list[Row]:
    """The rows that have a time for cuBLAS."""
    return [
        Row(
            row["suite"],
            row["name"],
            "x".join(str(row[axis]) for axis in ("batch", "m", "n", "k")),
            row["kerf_us"],
            row["cublas_us"],
        )
        for row in results["rows"]
        if row["cublas_us"] is not None
    ]

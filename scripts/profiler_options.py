"""What the scripts that run the profiler share."""

import argparse
import csv
import subprocess
from pathlib import Path

SCRIPTS = Path(__file__).resolve().parent


def parser_with_profiler(description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument(
        "--profiler", default=str(SCRIPTS / "profiler"), help="a built kerf-profiler"
    )
    return parser


def printed_rows(command: list[str]) -> list[dict[str, str]]:
    """The rows of the CSV that `command` prints."""
    printed = subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True)
    return list(csv.DictReader(printed.stdout.splitlines()))

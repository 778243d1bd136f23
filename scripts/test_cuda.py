"""The choice of a CUDA toolkit, with a stand-in for nvidia-smi."""

import os
import subprocess
import tempfile
import unittest
from pathlib import Path

SCRIPT = Path(__file__).with_name("cuda.sh").resolve()
CUDA_13 = "cache/cuda/nvidia/cu13 13000"


def choice(gpus: str, system: int | None = None, cuda_path: str = "") -> str:
    """CUDA_PATH and CUDARC_CUDA_VERSION, after any message."""
    with tempfile.TemporaryDirectory() as folder:
        mock = Path(folder, "nvidia-smi")
        mock.write_text(f"#!/bin/sh\necho '{gpus}'\nexit {int(not gpus)}\n")
        mock.chmod(0o755)
        if system:
            header = Path(folder, "include", "cuda_runtime_api.h")
            header.parent.mkdir()
            header.write_text(f"#define CUDART_VERSION  {system}\n")
        script = f"""set -euo pipefail; kerf_cache=cache; source '{SCRIPT}'
            choose_cuda_toolkit absent . 2>&1
            echo ${{CUDA_PATH:-}} ${{CUDARC_CUDA_VERSION:-}}"""
        environment = {"PATH": f"{folder}:{os.environ['PATH']}", "CUDA_PATH": cuda_path}
        return subprocess.check_output(
            ["bash", "-c", script], cwd=folder, env=environment, text=True
        ).strip()


class Toolkit(unittest.TestCase):
    def test_it_is_the_newest_that_the_driver_and_every_card_can_run(self) -> None:
        for gpus, expected in [
            ("", CUDA_13),
            ("580.65.06, 9.0", CUDA_13),
            ("590.44.01, 7.5", CUDA_13),
            ("580.65.06, [N/A]", CUDA_13),
            ("575.57.08, 9.0", "cache/cuda-12.9 12090"),
            ("570.86.16, 12.0", "cache/cuda-12.8 12080"),
            ("565.57.01, 8.6", "cache/cuda-12.6 12060"),
            ("535.183.01, 8.0", "cache/cuda-12.2 12020"),
            ("580.65.06, 7.0", "cache/cuda-12.9 12090"),
            ("580.65.06, 12.0\n580.65.06, 6.1", "cache/cuda-12.9 12090"),
        ]:
            with self.subTest(gpus):
                self.assertEqual(choice(gpus), expected)

    def test_a_driver_that_is_too_old_gets_advice(self) -> None:
        for gpus in ["470.256.02", "560.35.03, 12.0"]:
            self.assertIn("Install driver", choice(gpus))

    def test_the_machines_own_is_kept_if_it_suits(self) -> None:
        self.assertEqual(choice("", system=12040), "")
        self.assertEqual(choice("580.65.06, 9.0", system=12040), "")
        self.assertEqual(choice("580.65.06, 12.0", system=12040), CUDA_13)
        self.assertEqual(choice("550.54.14, 9.0", 13000), "cache/cuda-12.4 12040")

    def test_the_users_choice_stands(self) -> None:
        self.assertEqual(choice("550.54.14, 9.0", cuda_path="mine"), "mine")


if __name__ == "__main__":
    unittest.main()

"""The charts' reader, on stored JSON of format 1."""

import json
import unittest
from pathlib import Path

from results import compared_rows

SWEEP = Path(__file__).resolve().parent.parent / "tests" / "stored" / "sweep_1.json"


class FirstFormat(unittest.TestCase):
    def test_its_file_opens(self) -> None:
        first, _, _ = compared_rows(json.loads(SWEEP.read_text(encoding="utf-8")))
        self.assertEqual(first.name, "bert_attn_pv_and_dQ")
        self.assertEqual(first.shape, "384x128x64x128")
        self.assertAlmostEqual(first.ratio, 1.137, places=3)


if __name__ == "__main__":
    unittest.main()

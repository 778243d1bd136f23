"""The README's figures, against the saved results."""

import unittest

from readme import README, with_figures


class Figures(unittest.TestCase):
    def test_they_are_the_measured_ones(self) -> None:
        readme = README.read_text(encoding="utf-8")
        self.assertEqual(readme, with_figures(readme), "run python3 scripts/readme.py")


if __name__ == "__main__":
    unittest.main()

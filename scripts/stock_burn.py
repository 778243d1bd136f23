"""Times matmuls through Burn with Kerf and without it, and prints a Markdown table.

Other arguments go to `kerf-profiler burn matmuls`. A ratio above 1 means that Kerf is
faster. Without Kerf, Burn first tunes each shape.
"""

import statistics

from profiler_options import parser_with_profiler, printed_rows


def main() -> None:
    options, others = parser_with_profiler(__doc__).parse_known_args()
    command = [options.profiler, "burn", "matmuls", *others]
    sides = [printed_rows(command), printed_rows(["env", "KERF_MATMUL=off", *command])]

    print("| Suite | Shape | Kerf, us | Burn, us | Ratio |\n|---|---|--:|--:|--:|")
    ratios = []
    for kerf, stock in zip(*sides):
        ratios.append(float(stock["us"]) / float(kerf["us"]))
        print(f"| {' | '.join(kerf.values())} | {stock['us']} | {ratios[-1]:.2f} |")
    print(f"| geometric mean | | | | {statistics.geometric_mean(ratios):.2f} |")


if __name__ == "__main__":
    main()

"""Prints sentence-transformers' embeddings, for the test of the search example."""

import json
from importlib.metadata import version

from sentence_transformers import SentenceTransformer

MODEL = "sentence-transformers/all-MiniLM-L6-v2"
TEXTS = [
    "A kerf is the slot that a saw leaves.",
    "Why?",
    "Naïve CAFÉS serve 3.5 crêpes, 矩阵 and 🙂!",
    "Each block of threads multiplies one tile of the output, a step at a time.",
    # Past the model's limit of 256 tokens.
    " ".join(f"row {row} meets column {row * 7}," for row in range(60)),
]


def main() -> None:
    embeddings = SentenceTransformer(MODEL, device="cpu").encode(TEXTS).tolist()
    reference = {
        "model": MODEL,
        "made_by": {name: version(name) for name in ("sentence-transformers", "torch")},
        "texts": TEXTS,
        "embeddings": [[round(value, 6) for value in row] for row in embeddings],
    }
    print(json.dumps(reference))


if __name__ == "__main__":
    main()

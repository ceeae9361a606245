"""Execute the tutorials: on a small budget to check them, or in full to renew their pictures."""

import argparse
import os
from pathlib import Path

import nbclient
import nbformat

NOTEBOOKS = Path(__file__).parent.parent / "notebooks"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "notebooks", nargs="*", type=Path, default=sorted(NOTEBOOKS.glob("*.ipynb"))
    )
    parser.add_argument(
        "--write", action="store_true", help="use the full budget and keep the outputs"
    )
    args = parser.parse_args()
    os.environ.setdefault("KERAS_BACKEND", "jax")
    if not args.write:  # Keras' own switches for a quick run
        os.environ.update(KERAS_MAX_EPOCHS="1", KERAS_MAX_STEPS_PER_EPOCH="100")
    for path in args.notebooks:
        notebook = nbformat.read(path, as_version=4)
        nbclient.execute(notebook, timeout=900, record_timing=False)
        if args.write:
            nbformat.write(notebook, path)
        print(f"{path.name} ran", flush=True)


if __name__ == "__main__":
    main()

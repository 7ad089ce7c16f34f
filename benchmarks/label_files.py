"""Time and peak memory of listing a large label file: `python benchmarks/label_files.py ROWS`.

The CSV gives bare ids, which must each be found among as many empty image files in 1,000 folders.
"""

import os
import resource
import subprocess
import sys
import tempfile
from pathlib import Path

LISTING = """
import sys, pathlib
from facil_lt.data.layouts import read_listing
listing = read_listing(pathlib.Path(sys.argv[1]))
assert len(listing.entries) == int(sys.argv[2]) and not listing.problems
"""


def write(root: Path, rows: int) -> None:
    with (root / "labels.csv").open("w") as table:
        table.write("image_id,label,split\n")
        for row in range(rows):
            folder = f"{root}/images/part_{row % 1000}"
            if row < 1000:
                os.makedirs(folder)
                open(f"{folder}/IMG_{row:08}.jpg", "w").close()
            else:
                os.link(f"{folder}/IMG_{row % 1000:08}.jpg", f"{folder}/IMG_{row:08}.jpg")
            table.write(f"IMG_{row:08},class {row % 997},{'train' if row % 5 else 'test'}\n")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        write(Path(folder), int(sys.argv[1]))
        subprocess.run([sys.executable, "-c", LISTING, folder, sys.argv[1]], check=True)
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    print(f"{usage.ru_utime + usage.ru_stime:.1f} s of CPU time, {usage.ru_maxrss / 1024:.0f} MB at the peak")

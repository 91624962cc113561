"""Run the gallery's code, and put its equations and plots in the page: python -m benchmarks.real.gallery DATA_FOLDER"""

import contextlib
import re
import time
from pathlib import Path

from benchmarks.trials import arguments

PAGE = Path(__file__).parents[2] / "docs" / "gallery.md"
ENTRY = re.compile(r"```py\n([^`]*)```\n\n```text\n[^`]*```\n\n(!\[.*\]\((.*)\))")

if __name__ == "__main__":
    given, page = arguments(__doc__, folder=True, only=""), PAGE.read_text(encoding="utf-8")
    names = {}
    exec(page.split("```py\n")[1].split("```")[0], names)

    def redrawn(entry):
        code, picture, path = entry.groups()
        if given.only not in path:
            return entry[0]
        began = time.process_time()
        with contextlib.chdir(given.folder):
            exec(code, names)
        posterior = names["posterior"]
        names["figure"].savefig(PAGE.parent / path, dpi=80)
        print(path, f"{time.process_time() - began:.0f} CPU s", *posterior.notes, sep="\n", flush=True)
        verdict = f"{'Reliable' if posterior.reliable else 'NOT reliable'}: {posterior.error_models().index[0]}"
        return f"```py\n{code}```\n\n```text\n{posterior.equations}\n{verdict}\n```\n\n{picture}"

    PAGE.write_text(ENTRY.sub(redrawn, page), encoding="utf-8")

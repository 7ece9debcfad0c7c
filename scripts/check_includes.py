"""Holds the #includes of src/ and apps/ to the folder table in docs/architecture.md.

Usage: check_includes.py [ROOT]. It prints each problem, and fails if there is one.
"""

import graphlib
import os
import re
import sys
from collections.abc import Iterator
from pathlib import Path

PAGE = "docs/architecture.md"
COLUMN = "May include"
CHECKED = ("src", "apps")
SEARCHED = ("src", "apps", "include")  # the compiler's -I folders
SOURCE_SUFFIXES = (".c", ".h", ".cl", ".cu")
PUBLIC_API = Path("include")  # which every folder may include
INCLUDE = re.compile(r'\s*#\s*include\s*(?P<opening>["<])(?P<name>[^">]+)[">]')

# Each folder, and the others that it may include.
Table = dict[Path, set[Path]]


def cells(line: str) -> list[str]:
    return [cell.strip() for cell in line.strip().strip("|").split("|")]


def quoted(cell: str) -> list[str]:
    return re.findall(r"`([^`]+)`", cell)


def read_table(page: str) -> Table:
    """A row's first cell has its folder's path. The column "May include" has paths below src/."""
    tables = [block.strip().splitlines() for block in page.split("\n\n")]
    for lines in tables:
        if lines and lines[0].startswith("|") and COLUMN in cells(lines[0]):
            column = cells(lines[0]).index(COLUMN)
            rows = [cells(line) for line in lines[2:]]
            return {Path(quoted(row[0])[0]): {Path("src", name) for name in quoted(row[column])} for row in rows}
    sys.exit(f'{PAGE} has no table with the column "{COLUMN}"')


def row_of(file: Path, table: Table) -> Path | None:
    """A row covers its subfolders too, except those that have a row of their own."""
    return next((folder for folder in file.parents if folder in table), None)


def find_included(root: Path, file: Path, name: str) -> Path | None:
    for folder in (file.parent, *SEARCHED):
        path = Path(os.path.normpath(Path(folder, name)))
        if (root / path).is_file():
            return path
    return None


def table_problems(root: Path, table: Table) -> Iterator[str]:
    for folder, allowed in table.items():
        if not (root / folder).is_dir():
            yield f"{PAGE}: {folder}/ has a row, but does not exist"
        for other in sorted(allowed - table.keys()):
            yield f"{PAGE}: {folder}/ may include {other}/, which has no row"

    # The code keeps to the table, so it can have no cycle that the table lacks.
    try:
        graphlib.TopologicalSorter(table).prepare()
    except graphlib.CycleError as error:
        cycle = " -> ".join(f"{folder}/" for folder in reversed(error.args[1]))
        yield f"{PAGE}: the table allows a cycle: {cycle}"


def file_problems(root: Path, file: Path, table: Table) -> Iterator[str]:
    folder = row_of(file, table)
    if folder is None:
        yield f"{file}: {file.parent}/ has no row in the table"
        return
    allowed = table[folder] | {folder, PUBLIC_API}

    for number, line in enumerate((root / file).read_text(encoding="utf-8").splitlines(), 1):
        include = INCLUDE.match(line)
        if not include:
            continue
        included = find_included(root, file, include["name"])
        if included is None:
            if include["opening"] == '"':  # in angle brackets it is the system's
                yield f"{file}:{number}: {include['name']} is not in the project"
        elif row_of(included, table) not in allowed:
            yield f"{file}:{number}: {folder}/ may not include {included}"


def main() -> None:
    root = Path(sys.argv[1]) if len(sys.argv) > 1 else Path(__file__).resolve().parents[1]
    table = read_table((root / PAGE).read_text(encoding="utf-8"))
    problems = list(table_problems(root, table))
    for top in CHECKED:
        for path in sorted((root / top).rglob("*")):
            if path.suffix in SOURCE_SUFFIXES:
                problems += file_problems(root, path.relative_to(root), table)
    if problems:
        print(*problems, sep="\n", file=sys.stderr)
        sys.exit(f"Move the code, or change the folder table in {PAGE}.")


if __name__ == "__main__":
    main()

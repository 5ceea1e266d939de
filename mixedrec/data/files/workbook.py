"""Excel and OpenDocument workbooks. A cell that holds a number stays that number."""

from typing import IO, Any

from mixedrec.data.files.cells import LONG_INTEGER, Sheet, pieces_of, spell
from mixedrec.data.files.columns import rounded_ids
from mixedrec.data.files.layout import SAMPLE_ROWS, find_layout
from mixedrec.data.files.wanted import Wanted
from mixedrec.errors import MixedrecError
from mixedrec.text import list_names


def read_workbook(stream: IO[bytes], wanted: Wanted) -> Sheet:
    everything = _chosen_sheet(stream, wanted)
    lines = [line for line, row in enumerate(everything) if any(spell(cell).strip() for cell in row)]
    rows = [everything[line] for line in lines]
    margin = min((next(at for at, cell in enumerate(row) if cell != "") for row in rows), default=0)
    sample = [[spell(_value(cell)).strip() for cell in row[margin:]] for row in rows[:SAMPLE_ROWS]]
    names, first = find_layout(sample, wanted)
    kinds, columns = wanted.kinds(names), {}
    for at, name in enumerate(names, margin):
        if name in kinds:
            cells = [row[at] for row in rows[first:]]
            long = (cell for cell in cells if isinstance(cell, float) and abs(cell) >= LONG_INTEGER)
            if kinds[name] == "id" and (example := next(long, None)):
                raise rounded_ids(name, example)
            columns[name] = pieces_of([_value(cell) for cell in cells])
    return Sheet(
        columns, kinds, False, place=lambda row: f"line {lines[first + row] + 1} (data row {row + 1})"
    )


def _chosen_sheet(stream: IO[bytes], wanted: Wanted) -> list[list[Any]]:
    from python_calamine import CalamineError, CalamineWorkbook

    try:
        book = CalamineWorkbook.from_filelike(stream)
        if wanted.sheet is not None and wanted.sheet not in book.sheet_names:
            raise MixedrecError(f"there is no sheet {wanted.sheet!r}, only {list_names(book.sheet_names)}.")
        names = book.sheet_names if wanted.sheet is None else [wanted.sheet]
        sheets = {name: _rows(book, name) for name in names}
    except CalamineError as error:
        raise MixedrecError(
            f"it is an office document, but no workbook that can be read ({error}). Save the table as CSV."
        ) from None
    filled = [name for name in names if sheets[name]] or names[:1]
    headed = [
        name
        for name in filled
        if any(sum(wanted.is_known(str(cell).strip()) for cell in row) > 1 for row in sheets[name][:50])
    ]
    chosen = headed or filled
    if len(chosen) != 1:
        raise MixedrecError(
            f"the ratings could be on any of the sheets {list_names(chosen)}. "
            "Choose one with sheet=, or save it as a file of its own."
        )
    return sheets[chosen[0]]


def _rows(book: Any, name: str) -> list[list[Any]]:
    """Return a sheet's cells. One that is merged down a column, as IDs often are, counts on each row."""
    from python_calamine import MergedCellsNotSupported

    try:
        sheet = book.get_sheet_by_name(name, load_merged_cells=True)
        merged = sheet.merged_cell_ranges
    except MergedCellsNotSupported:  # OpenDocument
        sheet, merged = book.get_sheet_by_name(name, load_merged_cells=False), []
    rows = sheet.to_python(skip_empty_area=False)
    for (top, left), (bottom, right) in merged:
        for row in rows[top + 1 : bottom + 1]:
            if left == right < len(row):
                row[left] = rows[top][left]
    return rows


def _value(cell: object) -> object:
    if isinstance(cell, float) and cell.is_integer():  # A workbook stores the ID 7 as 7.0.
        return int(cell)
    return None if cell == "" else cell

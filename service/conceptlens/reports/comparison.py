"""A comparison of two models as tables, and as an HTML page."""

import os
from pathlib import Path

from ..evaluation.compare import Comparison
from ..util.files import write_atomically
from ..util.text import Table, as_html, counted
from .report import check_report_name, render_page, thumbnail
from .tables import DECLINING, MEASURES

_MOST_PICTURES = 24  # at each end of the changed cases


def differences_table(comparison: Comparison, by_label: bool) -> Table:
    """A * marks a difference whose interval leaves out zero."""
    names = [f"{each.name} {each.version}" for each in (comparison.first, comparison.second)]
    rows = [["Measure", *names, "Difference (95% interval)"]]
    for each in comparison.differences:
        if (each.label is not None) == by_label:
            text = f"{each.difference:+.3f}"
            if each.interval:
                low, high = each.interval
                text += f" ({low:+.3f} to {high:+.3f}){' *' if low > 0 or high < 0 else ''}"
            measure = MEASURES[each.measure]
            title = f"{each.label}: {measure}" if by_label else measure
            rows.append([title, f"{each.first:.3f}", f"{each.second:.3f}", text])
    return rows


def changes_in_words(comparison: Comparison) -> str:
    better = sum(case.gained > 0 for case in comparison.changed)
    worse = sum(case.gained < 0 for case in comparison.changed)
    return (
        f"The decision changed for {len(comparison.changed):,} of"
        f" {counted(comparison.images, 'image')}. The second model has more labels right in"
        f" {better:,} of them, and fewer in {worse:,}. {DECLINING}"
    )


class ShownComparison(Comparison):
    def _repr_html_(self) -> str:
        tables = (differences_table(self, by_label) for by_label in (False, True))
        return as_html(*tables, f"* The interval leaves out zero. {changes_in_words(self)}")

    def save_report(self, path: str | os.PathLike[str]) -> None:
        """A self-contained HTML page. It holds small copies of some of the images."""
        check_report_name(Path(path))
        save_comparison(self, Path(path))


def save_comparison(comparison: Comparison, path: Path) -> None:
    check_report_name(path)
    changed = comparison.changed
    shown = changed
    if len(changed) > 2 * _MOST_PICTURES:
        shown = changed[:_MOST_PICTURES] + changed[-_MOST_PICTURES:]
    page = render_page(
        "comparison.html",
        comparison=comparison,
        overall=differences_table(comparison, by_label=False),
        by_label=differences_table(comparison, by_label=True),
        changes=changes_in_words(comparison),
        cases=[(case, *thumbnail(Path(case.file))) for case in shown],
    )
    write_atomically(path, page)

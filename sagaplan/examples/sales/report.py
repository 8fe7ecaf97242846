"""The chart and the Word report. Names come from the data, so both treat them as plain text."""

import io
import re

from pydantic import BaseModel

from sagaplan import ToolError

NO_CHART = "The chart could not be drawn, so the figures are in a table instead."


class Movement(BaseModel):
    name: str
    before: float
    now: float
    change: float


class Comparison(BaseModel):
    period: str
    year_before: str
    days: str | None = None
    """The days that are compared in both years, if they are not the whole period."""
    total: Movement
    """Its name is the region's."""
    falls: list[Movement]
    """The three categories that fell most, or as many as fell. The largest fall is first."""
    notes: list[str]


def draw(comparison: Comparison) -> bytes:
    from matplotlib.figure import Figure

    falls = comparison.falls
    names = [plain(fall.name if len(fall.name) <= 30 else fall.name[:29] + "…") for fall in falls]
    figure = Figure(figsize=(6.5, 1.2 + 0.65 * len(falls)), dpi=200, layout="constrained")
    axes = figure.subplots()
    for shift, label, colour, values in (
        (-0.19, comparison.year_before, "#b4bcc6", [fall.before for fall in falls]),
        (0.19, comparison.period, "#1f5c99", [fall.now for fall in falls]),
    ):
        bars = axes.barh([at + shift for at in range(len(falls))], values, 0.36, label=label, color=colour)
        axes.bar_label(bars, fmt="{:,.2f}", padding=3, fontsize=9)
    # Without parse_math=False, what stands between two dollar signs is a formula.
    axes.set_yticks(range(len(falls)), names, parse_math=False, family=fonts_for("".join(names)))
    axes.invert_yaxis()
    axes.margins(x=0.15)
    axes.tick_params(left=False, bottom=False, labelbottom=False)
    axes.spines[["top", "right", "bottom"]].set_visible(False)
    figure.legend(loc="outside lower center", ncols=2, frameon=False, title=comparison.days)
    figure.savefig(image := io.BytesIO(), format="png")
    return image.getvalue()


def fonts_for(text: str) -> list[str]:
    """Matplotlib would draw an empty box for a character that its own font lacks."""
    from matplotlib.font_manager import fontManager, get_font

    missing, chosen = set(map(ord, text)), []
    fonts = [font for font in fontManager.ttflist if font.weight == 400 and "Last Resort" not in font.name]
    for font in sorted(
        fonts, key=lambda font: (font.name != "DejaVu Sans", "Sans" not in font.name, font.name)
    ):
        if found := missing & get_font(font.fname).get_charmap().keys():
            chosen.append(font.name)
            if not (missing := missing - found):
                return chosen
    lacking = "".join(map(chr, sorted(missing)))
    raise ToolError(f"No font here can draw {lacking!r}. Install one, such as Noto Sans CJK.", "NO_FONT")


def write(comparison: Comparison, chart: bytes | None) -> bytes:
    from docx import Document
    from docx.shared import Inches

    document = Document()
    title = plain(f"Sales in {comparison.period}: {comparison.total.name}")
    document.core_properties.title, document.core_properties.author = title[:255], "sagaplan"
    document.add_heading(title, 0)
    against = f"From {comparison.days}, against the same days of" if comparison.days else "Against"
    document.add_paragraph(plain(f"{against} {comparison.year_before}, sales {moved(comparison.total)}."))
    document.add_heading("The categories that fell most")
    for fall in comparison.falls:
        line = document.add_paragraph(style="List Number")
        line.add_run(plain(fall.name)).bold = True
        line.add_run(f" {moved(fall)}.")
    if not comparison.falls:
        document.add_paragraph("No category fell.")
    elif chart:
        document.add_picture(io.BytesIO(chart), width=Inches(6))
    else:
        document.add_paragraph(NO_CHART)
        rows = [["Category", comparison.year_before, comparison.period, "Change"]]
        rows += [
            [one.name, *map("{:,.2f}".format, (one.before, one.now, one.change))] for one in comparison.falls
        ]
        table = document.add_table(0, 4, style="Light List Accent 1")
        for row in rows:
            for cell, text in zip(table.add_row().cells, row, strict=True):
                cell.text = plain(text)
    if comparison.notes:
        document.add_heading("Notes")
    for note in comparison.notes:
        document.add_paragraph(plain(note), style="List Bullet")
    document.save(file := io.BytesIO())
    return file.getvalue()


def moved(one: Movement) -> str:
    if not one.change:
        return f"stayed at {one.now:,.2f}"
    share = f" ({abs(one.change) / one.before:.1%})" if one.before > 0 else ""
    verb = "fell" if one.change < 0 else "rose"
    return f"{verb} by {abs(one.change):,.2f}{share}, from {one.before:,.2f} to {one.now:,.2f}"


def plain(text: str) -> str:
    """A Word file cannot hold control characters."""
    return re.sub(r"[\x00-\x1f\x7f-\x9f\ufffe\uffff]", " ", text)

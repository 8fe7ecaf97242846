import io
import re
import sqlite3
import sys
import warnings
from contextlib import closing
from datetime import date
from pathlib import Path

import pytest
from docx import Document
from matplotlib.font_manager import fontManager
from openpyxl import Workbook
from sqlalchemy import create_engine

from sagaplan import SagaplanError, ToolError
from sagaplan.project.loading import load_dotenv
from tests.examples.copies import imported
from tests.support.public_data import public_data

HEADER = "date,region,category,amount\n"
TABLE = "CREATE TABLE sales (date date, region text, category text, amount numeric(9, 2))"
ROWS = (
    "INSERT INTO sales VALUES ('2024-03-25', 'North', 'Tea', 1234.5), ('2025-02-01', 'North', 'Tea', -0.25)"
)
READ = [(date(2024, 3, 25), "North", "Tea", 1234.5), (date(2025, 2, 1), "North", "Tea", -0.25)]


@pytest.fixture
def sales(tmp_path):
    with imported("sales", tmp_path) as module:
        yield module


@pytest.fixture
def given(sales, monkeypatch):
    def give(content, name="mine.csv", **settings):
        Path(name).write_bytes(content.encode() if isinstance(content, str) else content)
        for key, value in {"DATA": name, **settings}.items():
            monkeypatch.setenv(f"SALES_{key}", value)

    return give


def words(document):
    return "\n".join(paragraph.text for paragraph in document.paragraphs)


def test_the_readme_gives_a_word_report_with_a_chart(reader):
    project = reader.init("sales")
    reader.follow(project / "README.md")

    report = Document(project / "sales-report.docx")
    assert re.findall(r"^(\w+) fell by", words(report), re.M) == ["Garden", "Toys", "Books"]
    assert (len(report.inline_shapes), len(report.tables)) == (1, 0)


def test_classical_fell_most_in_chinook(sales, monkeypatch):
    Path(".env").write_text(re.search(r"```ini\n(.*?)```", Path("README.md").read_text(), re.S)[1])
    monkeypatch.setattr("os.environ", {"SALES_DATA": str(public_data("chinook") / "Chinook_Sqlite.sqlite")})
    load_dotenv()

    comparison = sales.compare_sales("2025")

    assert (comparison.falls[0].name, comparison.falls[0].change) == ("Classical", -16.83)
    assert "Tied with the third: TV Shows." in comparison.notes


def test_when_the_chart_fails_the_report_has_a_table_and_says_so(sales, saga):
    saga.fail("draw_chart")

    run = saga.run("Compare sales in 2025-q3 with the year before", sales.tools, playbooks="playbooks")

    assert run.status == "completed" and "could not be drawn" in run.result["notes"][0]
    assert saga.attempts[-1].args["chart"] is None
    report = Document(io.BytesIO(sales.write_report(sales.compare_sales("2025-Q3")).file.read()))
    assert "could not be drawn" in words(report) and not report.inline_shapes
    assert [cell.text for cell in report.tables[0].rows[1].cells] == [
        "Garden",
        "2,880.00",
        "2,016.00",
        "-864.00",
    ]


def test_a_model_plans_a_free_goal(sales, saga):
    each = {"for_each": "${data.regions}", "args": {"period": "2025-07", "region": "${item}"}}
    steps = [{"id": "data", "tool": "describe_sales"}, {"id": "all", "tool": "compare_sales", **each}]
    saga.model.add({"steps": steps, "result": "${all[*].total.name}"})

    run = saga.run("How did each region do in July?", sales.tools, playbooks="playbooks")

    assert (run.source, run.result) == ("model", ["East", "North", "South"])


def test_markup_and_dollars_stay_text(sales, given):
    given(HEADER + "2024-01-05,<b>,$5 \\frac{ to $9,9\n2024-01-05,<b>,<w:p>&amp;\x01,5\n2025-01-05,<b>,x,1\n")
    comparison = sales.compare_sales("2025", "<b>")

    report = sales.write_report(comparison, sales.draw_chart(comparison))

    text = words(Document(io.BytesIO(report.file.read())))
    assert "2025: <b>" in text and "$5 \\frac{ to $9 fell by 9.00" in text and "<w:p>&amp;  fell" in text


def test_chinese_is_drawn_or_the_chart_fails_but_is_never_empty_boxes(sales, given, monkeypatch):
    given(
        "日期,地区,类别,金额\n2024年1月5日,华东,家电,9\n2025年1月5日,华东,家电,1\n",
        COLUMNS="日期,地区,类别,金额",
    )
    comparison = sales.compare_sales("2025", "华东")

    if any("CJK" in font.name for font in fontManager.ttflist):
        with warnings.catch_warnings(action="error"):
            assert sales.draw_chart(comparison).read().startswith(b"\x89PNG")
    own = [font for font in fontManager.ttflist if "mpl-data" in font.fname]
    monkeypatch.setattr(fontManager, "ttflist", own)
    with pytest.raises(ToolError, match="No font here can draw '家电'"):
        sales.draw_chart(comparison)


def test_a_report_with_no_fall_makes_no_excuse_for_a_chart(sales, given):
    given(HEADER + "2024-01-05,N,Tea,1\n2025-01-05,N,Tea,2\n")
    comparison = sales.compare_sales("2025")

    report = sales.write_report(comparison, sales.draw_chart(comparison))

    text = words(Document(io.BytesIO(report.file.read())))
    assert "No category fell." in text and "chart" not in text + str(report.notes)


def test_a_period_or_region_that_the_data_lacks_is_no_fall(sales):
    with pytest.raises(ToolError, match="no sales in 2026"):
        sales.compare_sales("2026")
    with pytest.raises(ToolError, match="East, North, South"):
        sales.compare_sales("2025", "West")


def daily(first, last, amount):
    days = map(date.fromordinal, range(date(*first).toordinal(), date(*last).toordinal() + 1))
    return "".join(f"{day},N,Tea,{amount(day)}\n" for day in days)


@pytest.mark.parametrize(
    ("first", "last", "period", "days", "count"),
    [
        ((2022, 1, 1), (2023, 5, 6), "2023", "1 January to 6 May", 126),
        ((2022, 7, 4), (2023, 12, 31), "2023", "4 July to 31 December", 181),
        ((2022, 4, 11), (2023, 5, 6), "2023-Q2", "11 April to 6 May", 26),
        ((2022, 1, 1), (2023, 5, 6), "2023-05", "1 May to 6 May", 6),
        ((2022, 1, 1), (2023, 5, 6), "2023-Q1", None, 90),
    ],
)
def test_a_period_that_is_covered_in_part_is_compared_with_the_same_days(
    sales, given, first, last, period, days, count
):
    given(HEADER + daily(first, last, lambda day: day.year - 2021))

    comparison = sales.compare_sales(period)

    assert (comparison.days, comparison.total.before, comparison.total.now) == (days, count, 2 * count)
    headline = Document(io.BytesIO(sales.write_report(comparison).file.read())).paragraphs[1].text
    assert headline.startswith(f"From {days}, against" if days else "Against") and "rose" in headline


def test_sums_by_month_keep_a_leap_february_and_a_missing_month_is_named(sales, given):
    given(HEADER + "2024-01-31,N,Tea,1\n2024-02-29,N,Tea,2\n2024-03-31,N,Tea,4\n2025-02-28,N,Tea,8\n")

    comparison = sales.compare_sales("2025")

    assert (comparison.total.before, comparison.total.now) == (3, 8)
    assert "no sale at all in January 2025" in comparison.notes[2]


def test_years_with_no_day_in_common_are_not_compared(sales, given):
    given(HEADER + daily((2022, 7, 4), (2023, 5, 6), lambda day: 1))

    with pytest.raises(ToolError, match="covers no day of the period in both 2022 and 2023"):
        sales.compare_sales("2023")


def test_every_form_of_a_csv_file_reads_the_same(sales, given):
    forms = [
        '\ufeffSales\r\n\r\nAmount;Date;Region;Category\r\n"1.234,50 €";25.03.2024;North;Tea\r\n'
        "-0,25;01.02.2025;north.;ＴＥＡ\r\n1.234,25;Total;;\r\n",
        HEADER
        + '3/25/2024,North,Tea,"$1,234.50"\n'
        + HEADER
        + "2/1/2025 9:30,\x1b[1mNorth\x1b[0m,Tea\0\u200b,($0.25)\nUnaudited\n",
        (HEADER + "25 Mar 2024,North,Tea,1.2345E+03\n20250201,North,Tea,0.25-")
        .replace(",", "\t")
        .encode("utf-16"),
    ]
    for form in forms:
        given(form)
        assert sales.read_sales()[0] == READ


def test_what_is_in_doubt_is_refused_with_its_line(sales, given):
    for rows, message in {
        "01/02/2024,N,T,1": "line 2: '01/02/2024' is ambiguous. Set SALES_DATE_ORDER",
        "2024-01-02,N,T,1.234": "line 2: '1.234' is ambiguous. Set SALES_DECIMAL",
        "13/01/2024,N,T,1\n01/13/2024,N,T,1": "line 3: '01/13/2024' is not a date",
        '2024-01-02,N,T,1.5\n2024-01-02,N,T,"1,5"': "line 3: '1,5' is not an amount",
        "2024-01-02,N,T,NaN": "line 2: 'NaN' is not an amount",
        "2024-01-02,N,T,": "line 2: '' is not an amount",
        "2024-01-02,N,T,1,234.50": "line 2 has more cells",
        "2024-01-02,N,T,$1\n2024-01-02,N,T,€1": "one currency",
        '2024-01-02,N,"T,1\n2024-01-02,N,T,1': "quote that is not closed",
        '2024-01-02,N,"T,1\n2024-01-02,N,T",1': "line 3: a cell seems to hold whole lines",
    }.items():
        given(HEADER + rows)
        with pytest.raises(ToolError, match=re.escape(message)):
            sales.read_sales()


def test_settings_settle_what_is_in_doubt(sales, given):
    content = (HEADER + "01/02/2024,N,Thé,1.234").encode("cp1252")
    given(content, DATE_ORDER="dmy", DECIMAL="comma", ENCODING="cp1252")

    assert sales.read_sales()[0] == [(date(2024, 2, 1), "N", "Thé", 1234)]


def test_a_workbook_is_read_through_its_merged_cells_and_from_one_sheet(sales, given):
    book = Workbook()
    for row in (["Sales"], HEADER.strip().split(","), *READ):
        book.active.append(row)
    book.active.merge_cells("B3:B4")
    book.copy_worksheet(book.active)
    book.save(content := io.BytesIO())

    given(content.getvalue(), "mine.xlsx")
    with pytest.raises(ToolError, match="Choose one with SALES_SHEET"):
        sales.read_sales()
    given(content.getvalue(), "mine.xlsx", SHEET="Sheet")
    assert sales.read_sales()[0] == READ


def test_a_database_is_read_by_its_url(sales, database_url, monkeypatch):
    engine = create_engine(database_url)
    with engine.begin() as db:
        db.exec_driver_sql(TABLE)
        db.exec_driver_sql(ROWS)
    engine.dispose()
    monkeypatch.setenv("SALES_DATA", database_url)
    monkeypatch.setenv("SALES_QUERY", "SELECT * FROM sales WHERE category LIKE 'T%'")

    assert sales.read_sales()[0] == READ


def test_a_query_that_fails_names_its_setting(sales, monkeypatch):
    with closing(sqlite3.connect("mine.db")) as db:
        db.execute("CREATE TABLE orders (id)")
    monkeypatch.setenv("SALES_DATA", "mine.db")

    with pytest.raises(ToolError, match=r"no such table: sales.*SALES_QUERY"):
        sales.read_sales()


def test_without_the_extra_the_message_gives_the_command(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "docx", None)

    with (
        pytest.raises(SagaplanError, match=re.escape("pip install '.[reports]'")),
        imported("sales", tmp_path),
    ):
        pass

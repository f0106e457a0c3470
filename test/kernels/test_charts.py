"""Figures: when they are shown, and the data that is read back from them."""

import base64

PRELUDE = "import datetime, matplotlib.pyplot as plt, numpy as np, pandas as pd\n"


def pictures(sandbox, code):
    execution = sandbox.run_code(PRELUDE + code)
    assert execution.error is None, execution.error.traceback
    return [result for result in execution.results if result.png]


def chart(sandbox, code):
    (picture,) = pictures(sandbox, code)
    assert base64.b64decode(picture.png).startswith(b"\x89PNG")
    return picture.chart


def bars(drawn):
    return [(bar.group, bar.label, bar.value) for bar in drawn.elements]


def test_each_figure_is_shown_once(sandbox):
    for code, count in [
        ("plt.plot([1, 2]); plt.show(); plt.plot([2, 1]); plt.show()", 2),
        ("plt.plot([1, 2]); plt.savefig('saved.png')", 1),
        ("figure, axes = plt.subplots(); axes.plot([1, 2]); figure", 1),
        ("plt.plot([1, 2]); plt.close()", 0),
        ("plt.figure();", 0),
        ("import matplotlib; matplotlib.use('Agg'); plt.plot([1, 2]); plt.show()", 1),
        ("1", 0),
    ]:
        assert len(pictures(sandbox, code)) == count, code


def test_lines_and_scales(sandbox):
    code = """
days = [datetime.date(2024, 3, day) for day in (1, 2, 3)]
plt.plot(days, [1, np.nan, 100], label="sales"); plt.plot(days, [2, 3, 4]); plt.axhline(5)
plt.yscale("log"); plt.title("Title"); plt.xlabel("Time (s)"); plt.ylabel("Mass [kg]")
"""
    drawn = chart(sandbox, code)
    assert (drawn.type, drawn.title, drawn.x_scale, drawn.y_scale) == ("line", "Title", "datetime", "log")
    assert (drawn.x_label, drawn.x_unit, drawn.y_unit) == ("Time (s)", "s", "kg")
    assert [line.label for line in drawn.elements] == ["sales", "Line 1"]
    assert drawn.elements[0].points[:2] == [
        ("2024-03-01T00:00:00+00:00", 1),
        ("2024-03-02T00:00:00+00:00", None),
    ]
    assert all(isinstance(tick, str) for tick in drawn.x_ticks)
    assert len(drawn.y_ticks) == len(drawn.y_tick_labels) > 0

    drawn = chart(sandbox, "plt.plot([1, 2], ['low', 'high'])")
    assert (drawn.title, drawn.x_scale, drawn.y_scale) == (None, "linear", "categorical")
    assert drawn.elements[0].points == [(1, "low"), (2, "high")]

    drawn = chart(sandbox, "pd.Series([1, 2], pd.date_range('2024-01-01', periods=2, freq='MS')).plot()")
    assert (drawn.x_scale, drawn.elements[0].points[1]) == ("datetime", ("2024-02-01T00:00:00+00:00", 2))


def test_bars(sandbox):
    drawn = chart(sandbox, "plt.bar(['a', 'b'], [3, 3], label='even')")
    assert (drawn.type, bars(drawn)) == ("bar", [("even", "a", 3), ("even", "b", 3)])
    drawn = chart(sandbox, "plt.barh(['a', 'b'], [1, -2]); plt.xlabel('value'); plt.ylabel('name')")
    assert (drawn.x_label, bars(drawn)) == ("name", [("Group 0", "a", 1), ("Group 0", "b", -2)])
    drawn = chart(sandbox, "pd.DataFrame({'x': [1, 2], 'y': [3, 4]}, index=['a', 'b']).plot.bar()")
    assert bars(drawn) == [("x", "a", 1), ("x", "b", 2), ("y", "a", 3), ("y", "b", 4)]
    drawn = chart(sandbox, "plt.hist([0, 1, 1, 4], bins=2, label='n')")
    assert bars(drawn) == [("n", "1", 3), ("n", "3", 1)]


def test_scatter_pie_and_boxes(sandbox):
    drawn = chart(sandbox, "plt.scatter([1, 2], [3, 4], c=[0, 1], label='dots'); plt.colorbar()")
    assert (drawn.type, drawn.elements[0].label) == ("scatter", "dots")
    assert drawn.elements[0].points == [(1, 3), (2, 4)]

    drawn = chart(sandbox, "plt.pie([90, 10], labels=['no', 'yes'], autopct='%d', startangle=90)")
    assert [(part.label, part.angle, part.radius) for part in drawn.elements] == [
        ("no", 324, 1),
        ("yes", 36, 1),
    ]

    for options in (
        "labels=['a', 'b'], patch_artist=True",
        "tick_labels=['a', 'b'], orientation='horizontal'",
    ):
        drawn = chart(sandbox, f"plt.boxplot([[1, 2, 3, 4, 50], [5, 6, 7]], {options})")
        box = drawn.elements[0]
        assert (drawn.type, [each.label for each in drawn.elements]) == ("box_and_whisker", ["a", "b"])
        assert (box.min, box.first_quartile, box.median, box.third_quartile, box.max) == (1, 2, 3, 4, 4)
        assert box.outliers == [50]


def test_several_axes_and_unknown_kinds(sandbox):
    code = """
figure, (left, right) = plt.subplots(1, 2)
figure.suptitle("Both"); left.plot([1, 2]); right.imshow([[1, 2]]); right.set_title("Image")
"""
    drawn = chart(sandbox, code)
    assert (drawn.type, drawn.title) == ("superchart", "Both")
    assert [(part.type, part.title) for part in drawn.elements] == [("line", None), ("unknown", "Image")]
    drawn = chart(sandbox, "plt.gca().add_artist(plt.Circle((0, 0), 1))")
    assert (drawn.type, drawn.elements) == ("unknown", [])


def test_seaborn_and_plotly(sandbox):
    table = "pd.DataFrame({'k': ['a', 'a', 'b', 'b'], 'h': ['p', 'q', 'p', 'q'], 'v': [1, 2, 3, 4]})"
    drawn = chart(
        sandbox, f"import seaborn as sns\ntable = {table}\nsns.barplot(table, x='k', y='v', hue='h')"
    )
    assert bars(drawn) == [("p", "a", 1), ("p", "b", 3), ("q", "a", 2), ("q", "b", 4)]
    drawn = chart(sandbox, "sns.boxplot(table, x='k', y='v')")
    assert [(box.label, box.median) for box in drawn.elements] == [("a", 1.5), ("b", 3.5)]
    drawn = chart(sandbox, "sns.lineplot(table, x='k', y='v', hue='h')")
    assert [line.label for line in drawn.elements] == ["p", "q"]

    code = "import plotly.graph_objects as go\ngo.Figure(go.Bar(y=[1, 2])).show()"
    (result,) = sandbox.run_code(code).results
    assert result.extra["application/vnd.plotly.v1+json"]["data"][0]["type"] == "bar"
    assert "Plotly.newPlot" in result.html

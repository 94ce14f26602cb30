"""How figures become ratios, verdicts, tables and a chart."""

from pathlib import Path
from xml.etree import ElementTree

import pytest

from benchmarks import chart
from benchmarks.contest import COMPILING, MOST_WARM_UPS, warm_up
from benchmarks.frame import Run
from benchmarks.table import Table, Verdict

RATE, COST = "produce, MB/s", "CPU, s/GB"
SVG = "{http://www.w3.org/2000/svg}"


def table_of(targets=None, **sides):
    table = Table("ours", "old", "new", targets=targets)
    for side, rounds in sides.items():
        for figures in rounds:
            table.add(side, figures)
    return table


def test_a_row_is_compared_with_the_rival_that_is_better_at_it():
    table = table_of(
        ours=[{RATE: 120, COST: 1}], old=[{RATE: 100, COST: 4}], new=[{RATE: 60, COST: 2}]
    )
    assert (table.ratio(RATE), table.ratio(COST)) == (1.2, 0.5)


def test_the_better_rival_is_chosen_by_its_median_and_not_by_a_lucky_round():
    old, new = ([{RATE: rate} for rate in rates] for rates in ([10, 20, 900], [50, 50, 50]))
    assert table_of(ours=[{RATE: 100}], old=old, new=new).ratio(RATE) == 2


@pytest.mark.parametrize(
    ("row", "ratio", "target", "shown"),
    [
        (RATE, 1.2, 1.2, ("1.20", "≥ 1.2", "met")),
        (RATE, 1.197, 1.2, ("1.197", "≥ 1.2", "missed")),
        (COST, 0.5, 0.7, ("0.50", "≤ 0.7", "met")),
        (COST, 0.0804, 0.08, ("0.0804", "≤ 0.08", "missed")),
        ("launch, s", 2, 1, ("2.00", "≤ 1", "missed")),
    ],
)
def test_a_verdict_follows_the_direction_of_its_row_and_rounds_no_miss_away(
    row, ratio, target, shown
):
    verdict = Verdict(row, ratio, target)
    assert (verdict.ratio_text, verdict.bound, verdict.word) == shown


def test_markdown_has_spreads_and_misses_and_the_tally_owns_up_to_unmeasured_targets():
    table = table_of(
        {RATE: 1.2, "launch, s": 0.1},
        ours=[{RATE: 90, COST: 1}, {RATE: 110, COST: 1}],
        old=[{RATE: 200, COST: 4}],
        new=[{RATE: 50, COST: 2}],
    )
    assert table.markdown().splitlines() == [
        "| | ours | old | new | ratio | target | |",
        "| --- | ---: | ---: | ---: | ---: | ---: | ---: |",
        "| produce, MB/s | 100 ±10% | 200 | 50 | 0.50 | ≥ 1.2 | **missed** |",
        "| CPU, s/GB | 1 ±0% | 4 | 2 | 0.50 | | |",
    ]
    assert table.tally() == "Targets: 0 met, 1 missed, 1 not measured."


def test_a_side_that_ran_alone_gets_no_ratio_and_no_verdict():
    table = table_of({RATE: 1.2}, ours=[{RATE: 100}])
    assert str(table).split() == ["ours", "produce,", "MB/s", "100"]
    assert table.verdicts() == []


def test_each_side_goes_first_in_turn_and_warm_ups_are_not_counted(monkeypatch):
    monkeypatch.setattr("os.sync", lambda: None)
    order, table = [], Table("a", "b", "c")

    def measure(side):
        order.append(side)
        return {COST: 1000 if len(order) <= 3 else 1}

    Run(Path(), rounds=3, scale=1).alternate(table, {n: n for n in "abc"}, measure, warm_ups=1)
    assert "".join(order) == "cab" + "abc" + "bca" + "cab"
    assert str(table).count("±0%") == 3


@pytest.mark.parametrize(
    ("shares", "turns"),
    [([60, 9, 8, 50], 3), ([60, 9, 22, 10, 4, 50], 5), ([60] * 99, MOST_WARM_UPS)],
)
def test_a_jvm_is_warm_after_two_quiet_turns_in_a_row(shares, turns):
    figures = iter([{COMPILING: share} for share in shares])
    assert warm_up("Kafka", lambda: next(figures)) == {"rounds of warming up": turns}


def test_a_longer_bar_is_better_for_rates_and_costs_alike():
    verdicts = [Verdict(RATE, 2, 1.2), Verdict(COST, 0.5, 0.7), Verdict("slow, ms", 2, 1)]
    svg = ElementTree.fromstring(chart.draw({"single": verdicts}))
    _, fast, cheap, slow = svg.iter(f"{SVG}rect")
    assert float(fast.get("width")) == float(cheap.get("width"))
    assert float(cheap.get("width")) == pytest.approx(4 * float(slow.get("width")))
    assert fast.get("fill") == cheap.get("fill") != slow.get("fill")
    assert "0.5\N{MULTIPLICATION SIGN} missed" in svg.itertext()


def test_names_stay_text_in_the_chart():
    name = '<script>"a" & b</script>'
    svg = ElementTree.fromstring(chart.draw({name: [Verdict(f"{name}, ms", 1, 1)]}))
    assert [text.text for text in svg.iter(f"{SVG}text")].count(name) == 2
    assert not list(svg.iter(f"{SVG}script"))


def test_a_runaway_win_is_cut_short_and_keeps_its_figure():
    svg = ElementTree.fromstring(chart.draw({"one": [Verdict(RATE, 40, 1), Verdict(COST, 1, 1)]}))
    _, runaway, level = svg.iter(f"{SVG}rect")
    assert float(runaway.get("width")) == pytest.approx(3 * float(level.get("width")))
    assert "40\N{MULTIPLICATION SIGN} met" in svg.itertext()

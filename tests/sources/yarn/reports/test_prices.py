import random
import tomllib
from decimal import Decimal
from fractions import Fraction
from pathlib import Path

import pytest

from pipeline import ConfigError
from pipeline.config.convert import to_settings
from sources.yarn.reports.prices import CORES, MEMORY, PriceList, exact_cost


def prices(text):
    return to_settings(PriceList, tomllib.loads(text), Path())


TABLES = [
    "memory_gib_hour = 0.1\ncore_hour = 1",
    'queues = ["root.ml"]\ncore_hour = 2',
    'queues = ["root.ml.urgent*"]\ncore_hour = "3.000000000000000000001"',
    'clusters = ["lab"]\ncore_hour = 4',
]


@pytest.mark.parametrize("order", [1, -1])
def test_the_most_specific_price_wins_in_any_order(order):
    listed = prices('currency = "EUR"' + "".join(f"\n[[prices]]\n{table}" for table in TABLES[::order]))
    places = ("etl", "root.mlops"), ("etl", "root.ml.a"), ("lab", "root.ml.urgent"), ("lab", "root.a")
    assert [str(listed.rates(*place)[CORES]) for place in places] == ["1", "2", "3.000000000000000000001", "4"]
    assert exact_cost({MEMORY: 3 * 1024 * 3600}, listed.rates("lab", "root.ml")) == Fraction(3, 10)


def test_a_user_goes_before_a_queue_and_a_longer_pattern_before_a_shorter():
    listed = prices("""
        teams = [
            { name = "all", queues = "root" },
            { name = "ml", queues = "root.ml", tags = ["ai"] },
            { name = "robots", users = "svc-*" },
            { name = "etl", users = ["svc-etl"] },
        ]
    """)
    accounts = ("ann", "root.a"), ("ann", "root.ml.x"), ("svc-a", "root.ml"), ("svc-etl", "root.ml"), ("ann", "other")
    assert [listed.team(*account) for account in accounts] == ["all", "ml", "robots", "etl", ""]
    assert [listed.team("svc-etl", "root.a", tag) for tag in ("ai", "ops")] == ["ml", "ops"]


def test_a_tag_finds_its_team_by_its_tags_or_its_name_in_any_case():
    listed = prices('teams = [{ name = "Ops", users = ["ann"] }, { name = "BI", tags = ["Sales"] }]')
    assert [listed.team("bob", "root.a", tag) for tag in ("ops", "sales", "bi", "x")] == ["Ops", "BI", "BI", "x"]


def test_rounding_keeps_the_total():
    whole = prices('currency = "JPY"\ndecimals = 0\nprices = { core_hour = 1 }')
    costs = {("a",): Fraction(1, 3), ("b",): Fraction(2, 5), ("c",): Fraction(1, 4), ("d",): 10**30 + 1}
    assert list(whole.apportion(costs).values()) == [0, 1, 0, 10**30 + 1]
    assert whole.apportion({(): Fraction(5, 2)}) == {(): Decimal(3)}
    assert whole.apportion({}) == {}


@pytest.mark.parametrize("seed", range(20))
def test_splitting_rows_further_changes_no_rounded_cost(seed):
    whole, chance = prices('currency = "JPY"\ndecimals = 0\nprices = { core_hour = 1 }'), random.Random(seed)
    exact = {tuple(chance.choices("abcd", k=3)): Fraction(chance.randrange(30), 10) for _ in range(30)}

    def summed(costs, depth):
        return {key[:depth]: sum(c for other, c in costs.items() if other[:depth] == key[:depth]) for key in costs}

    rounded = whole.apportion(exact)
    assert all(abs(Fraction(rounded[key]) - cost) < 1 for key, cost in exact.items())
    for depth in 0, 1, 2:
        assert summed(rounded, depth) == whole.apportion(summed(exact, depth))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "has no .*prices"),
        ("[[prices]]\ncore_hour = 1", "currency: must be a code"),
        ('currency = "EUR"\n[[prices]]\ncore_hours = 1', 'did you mean "core_hour"'),
        ('currency = "EUR"\n[[prices]]\ncore_hour = "0,04"', "use a point"),
        ('currency = "EUR"\n[[prices]]\ncore_hour = "€1"', "no currency sign"),
        ('currency = "EUR"\n[[prices]]\ncore_hour = -1', "0 or more"),
        ('currency = "EUR"\n[[prices]]\ncore_hour = nan', "0 or more"),
        ('currency = "EUR"\n[[prices]]\ncore_hour = "1e999999999"', "below 1e16"),
        ('currency = "EUR"\n[[prices]]\ncore_hour = true', "is not a price"),
        ('currency = "EUR"\n[[prices]]\nqueues = "root.a"', "has no price"),
        ('currency = "EUR"\n[[prices]]\ncore_hour = 1\n[[prices]]\ncore_hour = 2', "set core_hour and list no queues"),
        (
            'currency = "EUR"' + '\n[[prices]]\nqueues = "root.a"\nclusters = "lab"\nresource_hour = { fpga = 1 }' * 2,
            'tables set resource_hour."fpga" for the queue root.a, in the cluster lab; keep one',
        ),
        ('currency = "EUR"\n[[prices]]\ngpu_hour = 1.5', 'write resource_hour = { "yarn.io/gpu" = 1.5 }'),
        ('[[teams]]\nname = "a"\ntags = ["team:trainer"]', 'after the colon: "trainer", and not "team:trainer"'),
        ('[[teams]]\nname = ""\nusers = "ann"', "name the team"),
        ('[[teams]]\nname = "a"', "has no members"),
        ('[[teams]]\nname = "a"\nusers = "ann, bob"', "list each by itself"),
        ('[[teams]]\nname = "a"\nusers = "ann"\n[[teams]]\nname = "b"\nusers = "ann"', "ann is in two teams"),
    ],
)
def test_a_wrong_file_says_what_to_do(text, message):
    with pytest.raises(ConfigError, match=message):
        prices(text)

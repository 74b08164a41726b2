"""The Star Schema Benchmark's 13 queries. The drawn constants keep the selectivity of the published ones."""

import calendar
from dataclasses import dataclass
from random import Random

from bench.cases.tpch_domains import REGIONS

_JOINS = {
    "ssb_date": "lo_orderdate = d_datekey",
    "ssb_customer": "lo_custkey = c_custkey",
    "ssb_supplier": "lo_suppkey = s_suppkey",
    "ssb_part": "lo_partkey = p_partkey",
}


@dataclass(frozen=True)
class Flight:
    """Queries with the same joins and measure."""

    dimensions: tuple[str, ...]
    measure: str


@dataclass(frozen=True)
class StarQuery:
    flight: Flight
    condition: str
    keys: str = ""
    order: str = ""

    def __call__(self, random: Random) -> str:
        dimensions = self.flight.dimensions
        conditions = [*(_JOINS[dimension] for dimension in dimensions), self.condition.format_map(_constants(random))]
        source = f"FROM lineorder, {', '.join(dimensions)} WHERE {' AND '.join(conditions)}"
        if not self.keys:
            return f"SELECT {self.flight.measure} {source}"
        source += f" GROUP BY {self.keys} ORDER BY {self.order or self.keys}"
        return f"SELECT {self.keys}, {self.flight.measure} {source}"


def _constants(random: Random) -> dict[str, object]:
    region = random.choice(list(REGIONS))
    nation = random.choice(REGIONS[region])
    maker, other_maker = random.sample(range(1, 6), 2)
    category = f"MFGR#{maker}{random.randint(1, 5)}"
    city, other_city = (f"{nation:9.9}{digit}" for digit in random.sample(range(10), 2))
    brand = 10 * random.randint(1, 3) + random.randint(0, 2)
    year, month = random.randint(1992, 1997), random.randint(1, 12)
    discount, quantity = random.randint(1, 8), random.randint(21, 31)
    return {
        "region": f"'{region}'",
        "nation": f"'{nation}'",
        "cities": f"(c_city = '{city}' OR c_city = '{other_city}') AND (s_city = '{city}' OR s_city = '{other_city}')",
        "makers": f"(p_mfgr = 'MFGR#{maker}' OR p_mfgr = 'MFGR#{other_maker}')",
        "category": f"'{category}'",
        "brand": f"'{category}{brand}'",
        "eighth_brand": f"'{category}{brand + 7}'",
        "year": year,
        "two_years": f"(d_year = {year} OR d_year = {year + 1})",
        "month_number": 100 * year + month,
        "month": f"'{calendar.month_abbr[month]}{year}'",
        "week": random.randint(2, 52),
        "discounts": f"lo_discount BETWEEN {discount} AND {discount + 2}",
        "quantities": f"lo_quantity BETWEEN {quantity} AND {quantity + 9}",
    }


_DISCOUNTS = Flight(("ssb_date",), "sum(lo_extendedprice * lo_discount) AS revenue")
_BRANDS = Flight(("ssb_date", "ssb_part", "ssb_supplier"), "sum(lo_revenue) AS revenue")
_GEOGRAPHY = Flight(("ssb_customer", "ssb_supplier", "ssb_date"), "sum(lo_revenue) AS revenue")
_PROFITS = Flight(tuple(_JOINS), "sum(lo_revenue - lo_supplycost) AS profit")

_SIX_YEARS = "d_year >= 1992 AND d_year <= 1997"
_BY_BRAND = "d_year, p_brand1"
_BY_CITY = "c_city, s_city, d_year"
_BEST_FIRST = "d_year, revenue DESC"
_ONE_REGION = "c_region = {region} AND s_region = {region}"

QUERIES = {
    "Q1.1": StarQuery(_DISCOUNTS, "d_year = {year} AND {discounts} AND lo_quantity < 25"),
    "Q1.2": StarQuery(_DISCOUNTS, "d_yearmonthnum = {month_number} AND {discounts} AND {quantities}"),
    "Q1.3": StarQuery(_DISCOUNTS, "d_weeknuminyear = {week} AND d_year = {year} AND {discounts} AND {quantities}"),
    "Q2.1": StarQuery(_BRANDS, "p_category = {category} AND s_region = {region}", _BY_BRAND),
    "Q2.2": StarQuery(_BRANDS, "p_brand1 BETWEEN {brand} AND {eighth_brand} AND s_region = {region}", _BY_BRAND),
    "Q2.3": StarQuery(_BRANDS, "p_brand1 = {brand} AND s_region = {region}", _BY_BRAND),
    "Q3.1": StarQuery(_GEOGRAPHY, f"{_ONE_REGION} AND {_SIX_YEARS}", "c_nation, s_nation, d_year", _BEST_FIRST),
    "Q3.2": StarQuery(
        _GEOGRAPHY, "c_nation = {nation} AND s_nation = {nation} AND " + _SIX_YEARS, _BY_CITY, _BEST_FIRST
    ),
    "Q3.3": StarQuery(_GEOGRAPHY, "{cities} AND " + _SIX_YEARS, _BY_CITY, _BEST_FIRST),
    "Q3.4": StarQuery(_GEOGRAPHY, "{cities} AND d_yearmonth = {month}", _BY_CITY, _BEST_FIRST),
    "Q4.1": StarQuery(_PROFITS, _ONE_REGION + " AND {makers}", "d_year, c_nation"),
    "Q4.2": StarQuery(_PROFITS, _ONE_REGION + " AND {two_years} AND {makers}", "d_year, s_nation, p_category"),
    "Q4.3": StarQuery(
        _PROFITS,
        "c_region = {region} AND s_nation = {nation} AND {two_years} AND p_category = {category}",
        "d_year, s_city, p_brand1",
    ),
}

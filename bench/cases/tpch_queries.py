"""TPC-H's 22 queries, with parameters drawn as the specification says. Q1, Q6, Q14 and Q19 are also cases alone."""

from functools import partial
from random import Random

from bench.cases import tpch_domains as domains
from bench.cases.aggregates import q1_query, q6_query
from bench.cases.parts import q14_query, q19_query
from bench.cases.tpch_domains import brand, in_quarter, in_year
from bench.comparison import Query

_NET_PRICE = "l_extendedprice * (1 - l_discount)"


def _cheapest_suppliers(random: Random) -> str:
    in_region = f"""
        ps_partkey = p_partkey AND ps_suppkey = s_suppkey AND s_nationkey = n_nationkey AND n_regionkey = r_regionkey
        AND r_name = '{random.choice(list(domains.REGIONS))}'"""
    return f"""
        SELECT s_acctbal, s_name, n_name, p_partkey, p_mfgr, s_address, s_phone, s_comment
        FROM part, supplier, partsupp, nation, region
        WHERE {in_region} AND p_size = {random.randint(1, 50)} AND p_type LIKE '%{random.choice(domains.METALS)}'
          AND ps_supplycost = (SELECT min(ps_supplycost) FROM partsupp, supplier, nation, region WHERE {in_region})
        ORDER BY s_acctbal DESC, n_name, s_name, p_partkey LIMIT 100"""


def _unshipped_orders(random: Random) -> str:
    day = f"date '1995-03-{random.randint(1, 31):02}'"
    return f"""
        SELECT l_orderkey, sum({_NET_PRICE}) AS revenue, o_orderdate, o_shippriority FROM customer, orders, lineitem
        WHERE o_custkey = c_custkey AND l_orderkey = o_orderkey
          AND c_mktsegment = '{random.choice(domains.SEGMENTS)}' AND o_orderdate < {day} AND l_shipdate > {day}
        GROUP BY l_orderkey, o_orderdate, o_shippriority ORDER BY revenue DESC, o_orderdate LIMIT 10"""


def _late_orders(random: Random) -> str:
    return f"""
        SELECT o_orderpriority, count(*) AS late FROM orders
        WHERE {in_quarter("o_orderdate", random, 0, 57)}
          AND EXISTS (SELECT * FROM lineitem WHERE l_orderkey = o_orderkey AND l_commitdate < l_receiptdate)
        GROUP BY o_orderpriority ORDER BY o_orderpriority"""


def _domestic_revenue(random: Random) -> str:
    return f"""
        SELECT n_name, sum({_NET_PRICE}) AS revenue FROM customer, orders, lineitem, supplier, nation, region
        WHERE o_custkey = c_custkey AND l_orderkey = o_orderkey AND l_suppkey = s_suppkey
          AND c_nationkey = s_nationkey AND s_nationkey = n_nationkey AND n_regionkey = r_regionkey
          AND r_name = '{random.choice(list(domains.REGIONS))}' AND {in_year("o_orderdate", random)}
        GROUP BY n_name ORDER BY revenue DESC"""


def _trade_between_nations(random: Random) -> str:
    one, other = random.sample(domains.NATIONS, 2)
    return f"""
        SELECT exporter, importer, ship_year, sum(net_price) AS revenue
        FROM (SELECT seller.n_name AS exporter, buyer.n_name AS importer, extract(year FROM l_shipdate) AS ship_year,
                     {_NET_PRICE} AS net_price
              FROM supplier, lineitem, orders, customer, nation AS seller, nation AS buyer
              WHERE l_suppkey = s_suppkey AND l_orderkey = o_orderkey AND o_custkey = c_custkey
                AND s_nationkey = seller.n_nationkey AND c_nationkey = buyer.n_nationkey
                AND (seller.n_name = '{one}' AND buyer.n_name = '{other}'
                     OR seller.n_name = '{other}' AND buyer.n_name = '{one}')
                AND l_shipdate BETWEEN date '1995-01-01' AND date '1996-12-31') AS shipments
        GROUP BY exporter, importer, ship_year ORDER BY exporter, importer, ship_year"""


def _market_share(random: Random) -> str:
    region = random.choice(list(domains.REGIONS))
    part_type = " ".join(map(random.choice, (domains.GRADES, domains.FINISHES, domains.METALS)))
    return f"""
        SELECT order_year,
               sum(CASE WHEN exporter = '{random.choice(domains.REGIONS[region])}' THEN net_price ELSE 0 END)
               / sum(net_price) AS market_share
        FROM (SELECT extract(year FROM o_orderdate) AS order_year, {_NET_PRICE} AS net_price, seller.n_name AS exporter
              FROM part, supplier, lineitem, orders, customer, nation AS buyer, nation AS seller, region
              WHERE l_partkey = p_partkey AND l_suppkey = s_suppkey AND l_orderkey = o_orderkey
                AND o_custkey = c_custkey AND c_nationkey = buyer.n_nationkey AND buyer.n_regionkey = r_regionkey
                AND s_nationkey = seller.n_nationkey AND r_name = '{region}' AND p_type = '{part_type}'
                AND o_orderdate BETWEEN date '1995-01-01' AND date '1996-12-31') AS sales
        GROUP BY order_year ORDER BY order_year"""


def _profit_by_nation(random: Random) -> str:
    return f"""
        SELECT n_name, order_year, sum(margin) AS profit
        FROM (SELECT n_name, extract(year FROM o_orderdate) AS order_year,
                     {_NET_PRICE} - ps_supplycost * l_quantity AS margin
              FROM part, supplier, lineitem, partsupp, orders, nation
              WHERE l_suppkey = s_suppkey AND l_suppkey = ps_suppkey AND l_partkey = ps_partkey
                AND l_partkey = p_partkey AND l_orderkey = o_orderkey AND s_nationkey = n_nationkey
                AND p_name LIKE '%{random.choice(domains.COLOURS)}%') AS sales
        GROUP BY n_name, order_year ORDER BY n_name, order_year DESC"""


def _customers_with_returns(random: Random) -> str:
    return f"""
        SELECT c_custkey, c_name, sum({_NET_PRICE}) AS lost, c_acctbal, n_name, c_address, c_phone, c_comment
        FROM customer, orders, lineitem, nation
        WHERE o_custkey = c_custkey AND l_orderkey = o_orderkey AND c_nationkey = n_nationkey
          AND {in_quarter("o_orderdate", random, 1, 24)} AND l_returnflag = 'R'
        GROUP BY c_custkey, c_name, c_acctbal, c_phone, n_name, c_address, c_comment ORDER BY lost DESC LIMIT 20"""


def _valuable_stock(scale: float, random: Random) -> str:
    worth = "sum(ps_supplycost * ps_availqty)"
    stock = f"""
        FROM partsupp, supplier, nation
        WHERE ps_suppkey = s_suppkey AND s_nationkey = n_nationkey AND n_name = '{random.choice(domains.NATIONS)}'"""
    return f"""
        SELECT ps_partkey, {worth} AS worth {stock}
        GROUP BY ps_partkey HAVING {worth} > (SELECT {worth} * {0.0001 / scale:.10f} {stock}) ORDER BY worth DESC"""


def _late_lines_by_mode(random: Random) -> str:
    one, other = random.sample(domains.SHIP_MODES, 2)
    return f"""
        SELECT l_shipmode,
               sum(CASE WHEN o_orderpriority = '1-URGENT' OR o_orderpriority = '2-HIGH' THEN 1 ELSE 0 END) AS pressing,
               sum(CASE WHEN o_orderpriority <> '1-URGENT' AND o_orderpriority <> '2-HIGH' THEN 1 ELSE 0 END) AS others
        FROM orders, lineitem
        WHERE l_orderkey = o_orderkey AND l_shipmode IN ('{one}', '{other}')
          AND l_shipdate < l_commitdate AND l_commitdate < l_receiptdate AND {in_year("l_receiptdate", random)}
        GROUP BY l_shipmode ORDER BY l_shipmode"""


def _customers_by_order_count(random: Random) -> str:
    adjective = random.choice(("express", "pending", "special", "unusual"))
    noun = random.choice(("accounts", "deposits", "packages", "requests"))
    return f"""
        SELECT placed, count(*) AS customers
        FROM (SELECT c_custkey, count(o_orderkey) AS placed
              FROM customer LEFT JOIN orders ON o_custkey = c_custkey AND o_comment NOT LIKE '%{adjective}%{noun}%'
              GROUP BY c_custkey) AS counts
        GROUP BY placed ORDER BY customers DESC, placed DESC"""


def _best_supplier(random: Random) -> str:
    """The specification's view is a WITH query here."""
    return f"""
        WITH takings AS (
            SELECT l_suppkey, sum({_NET_PRICE}) AS revenue FROM lineitem
            WHERE {in_quarter("l_shipdate", random, 0, 57)} GROUP BY l_suppkey)
        SELECT s_suppkey, s_name, s_address, s_phone, revenue FROM supplier, takings
        WHERE s_suppkey = l_suppkey AND revenue = (SELECT max(revenue) FROM takings) ORDER BY s_suppkey"""


def _suppliers_per_kind_of_part(random: Random) -> str:
    return f"""
        SELECT p_brand, p_type, p_size, count(DISTINCT ps_suppkey) AS suppliers FROM partsupp, part
        WHERE ps_partkey = p_partkey AND p_brand <> '{brand(random)}'
          AND p_type NOT LIKE '{random.choice(domains.GRADES)} {random.choice(domains.FINISHES)}%'
          AND p_size IN {tuple(random.sample(range(1, 51), 8))}
          AND ps_suppkey NOT IN (SELECT s_suppkey FROM supplier WHERE s_comment LIKE '%Customer%Complaints%')
        GROUP BY p_brand, p_type, p_size ORDER BY suppliers DESC, p_brand, p_type, p_size"""


def _revenue_of_small_lines(random: Random) -> str:
    return f"""
        SELECT sum(l_extendedprice) / 7.0 AS yearly FROM lineitem, part
        WHERE l_partkey = p_partkey AND p_brand = '{brand(random)}'
          AND p_container = '{random.choice(domains.CONTAINER_SIZES)} {random.choice(domains.CONTAINER_KINDS)}'
          AND l_quantity < (SELECT 0.2 * avg(l_quantity) FROM lineitem WHERE l_partkey = p_partkey)"""


def _large_orders(random: Random) -> str:
    return f"""
        SELECT c_name, c_custkey, o_orderkey, o_orderdate, o_totalprice, sum(l_quantity) AS quantity
        FROM customer, orders, lineitem
        WHERE o_custkey = c_custkey AND l_orderkey = o_orderkey
          AND o_orderkey IN (SELECT l_orderkey FROM lineitem
                             GROUP BY l_orderkey HAVING sum(l_quantity) > {random.randint(312, 315)})
        GROUP BY c_name, c_custkey, o_orderkey, o_orderdate, o_totalprice
        ORDER BY o_totalprice DESC, o_orderdate LIMIT 100"""


def _overstocked_suppliers(random: Random) -> str:
    return f"""
        SELECT s_name, s_address FROM supplier, nation
        WHERE s_nationkey = n_nationkey AND n_name = '{random.choice(domains.NATIONS)}'
          AND s_suppkey IN (
            SELECT ps_suppkey FROM partsupp
            WHERE ps_partkey IN (SELECT p_partkey FROM part WHERE p_name LIKE '{random.choice(domains.COLOURS)}%')
              AND ps_availqty > (
                SELECT 0.5 * sum(l_quantity) FROM lineitem
                WHERE l_partkey = ps_partkey AND l_suppkey = ps_suppkey AND {in_year("l_shipdate", random)}))
        ORDER BY s_name"""


def _only_late_suppliers(random: Random) -> str:
    others = "SELECT * FROM lineitem AS other WHERE other.l_orderkey = own.l_orderkey"
    others += " AND other.l_suppkey <> own.l_suppkey"
    return f"""
        SELECT s_name, count(*) AS delays FROM supplier, lineitem AS own, orders, nation
        WHERE own.l_suppkey = s_suppkey AND own.l_orderkey = o_orderkey AND s_nationkey = n_nationkey
          AND n_name = '{random.choice(domains.NATIONS)}' AND o_orderstatus = 'F'
          AND own.l_receiptdate > own.l_commitdate
          AND EXISTS ({others}) AND NOT EXISTS ({others} AND other.l_receiptdate > other.l_commitdate)
        GROUP BY s_name ORDER BY delays DESC, s_name LIMIT 100"""


def _idle_customers(random: Random) -> str:
    code = "substring(c_phone FROM 1 FOR 2)"
    in_countries = f"{code} IN {tuple(map(str, random.sample(range(10, 35), 7)))}"
    return f"""
        SELECT country, count(*) AS customers, sum(c_acctbal) AS balance
        FROM (SELECT {code} AS country, c_acctbal FROM customer
              WHERE {in_countries}
                AND c_acctbal > (SELECT avg(c_acctbal) FROM customer WHERE c_acctbal > 0.00 AND {in_countries})
                AND NOT EXISTS (SELECT * FROM orders WHERE o_custkey = c_custkey)) AS idle
        GROUP BY country ORDER BY country"""


def queries(scale: float) -> dict[str, Query]:
    return {
        "q1": q1_query,
        "q2": _cheapest_suppliers,
        "q3": _unshipped_orders,
        "q4": _late_orders,
        "q5": _domestic_revenue,
        "q6": q6_query,
        "q7": _trade_between_nations,
        "q8": _market_share,
        "q9": _profit_by_nation,
        "q10": _customers_with_returns,
        "q11": partial(_valuable_stock, scale),
        "q12": _late_lines_by_mode,
        "q13": _customers_by_order_count,
        "q14": q14_query,
        "q15": _best_supplier,
        "q16": _suppliers_per_kind_of_part,
        "q17": _revenue_of_small_lines,
        "q18": _large_orders,
        "q19": q19_query,
        "q20": _overstocked_suppliers,
        "q21": _only_late_suppliers,
        "q22": _idle_customers,
    }

//! `cl_self_test`, which runs each query of `queries.sql` with the device and without it, and compares the answers.

use pgrx::Spi;

use crate::client::{self, WaitLimit};
use crate::pg::Nullable;
use crate::pg::fmgr::call::{Call, Sql};

/// The function has a `SET` clause, so these end with the call.
const WITHOUT_DEVICE: &str = "SET LOCAL opencl.enabled = off; SET LOCAL enable_seqscan = on; SET LOCAL jit = off;
    SET LOCAL enable_hashjoin = on; SET LOCAL enable_hashagg = on; SET LOCAL work_mem = '32MB'; SET LOCAL timezone = 'UTC'";
const WITH_DEVICE: &str =
    "SET LOCAL opencl.enabled = on; SET LOCAL opencl.fallback = on; SET LOCAL enable_seqscan = off";
const DIFFERENCES: &str = "
    WITH expected AS (TABLE cl_self_test_expected), got AS (TABLE cl_self_test_got)
    SELECT 'PostgreSQL alone gives ' || answer FROM (TABLE expected EXCEPT ALL TABLE got) missing
    UNION ALL SELECT 'the device alone gives ' || answer FROM (TABLE got EXCEPT ALL TABLE expected) surplus
    UNION ALL SELECT NULL ORDER BY 1 LIMIT 1";

pub fn self_test(call: Call) -> Nullable {
    let rows = call.rows();
    client::with_context(false, WaitLimit::Unlimited, |_| Ok(()))
        .unwrap_or_else(|error| error.report("").raise());
    run(WITHOUT_DEVICE);
    run(include_str!("tables.sql"));
    for (name, query) in tests() {
        let (result, detail) = compare(query);
        // SAFETY: the values have the types that `install.sql` declares.
        unsafe { rows.push(&[name.sql(), result.sql(), detail.as_deref().sql()]) };
    }
    run("DROP TABLE pg_temp.cl_self_test_facts, pg_temp.cl_self_test_names");
    None
}

/// Each query follows a comment that names it.
fn tests() -> impl Iterator<Item = (&'static str, &'static str)> {
    include_str!("queries.sql").split("-- ").filter_map(|test| test.split_once('\n'))
}

fn run(sql: &str) {
    Spi::run(sql).expect("the statements are valid");
}

/// EXPLAIN tells where the very execution ran whose rows are compared.
fn compare(query: &str) -> (&'static str, Option<String>) {
    let query = format!("SELECT answer::text FROM ({query}) answer");
    run(&format!("CREATE TEMPORARY TABLE cl_self_test_expected AS {query}; {WITH_DEVICE}"));
    let explain =
        format!("EXPLAIN (ANALYZE, FORMAT JSON) CREATE TEMPORARY TABLE cl_self_test_got AS {query}");
    let plan = Spi::get_one::<pgrx::Json>(&explain).ok().flatten().expect("EXPLAIN gives a plan").0;
    run(WITHOUT_DEVICE);
    let find = |key: &str| {
        let arguments = [pgrx::JsonB(plan.clone()).into(), format!("strict $.**.\"{key}\"").into()];
        text("SELECT jsonb_path_query_first($1, $2::jsonpath, silent => true) #>> '{}'", &arguments)
    };
    let outcome = match (text(DIFFERENCES, &[]), find("Fallback"), find("Kernel Time")) {
        (Some(difference), ..) => ("wrong answer", Some(difference)),
        (None, Some(reason), _) => ("not on the device", Some(reason)),
        (None, None, None) => ("not on the device", Some("the planner did not choose it".into())),
        (None, None, Some(_)) => ("passed", None),
    };
    run("DROP TABLE pg_temp.cl_self_test_expected, pg_temp.cl_self_test_got");
    outcome
}

fn text(sql: &str, arguments: &[pgrx::datum::DatumWithOid]) -> Option<String> {
    Spi::get_one_with_args(sql, arguments).expect("the query gives one text")
}

//! `cl_self_test`, which runs each query of `queries.sql` with the device and without it, and compares the answers.

use std::ffi::CStr;

use pgrx::{Spi, pg_sys};

use crate::client::{self, WaitLimit};
use crate::pg::Nullable;
use crate::pg::fmgr::call::{Call, Sql};
use crate::stats;

/// With these, PostgreSQL's plans are quick, floats are shown in full, and the device is waited for and then used.
const SETTINGS: [(&CStr, &CStr); 7] = [
    (c"jit", c"off"),
    (c"enable_hashjoin", c"on"),
    (c"enable_hashagg", c"on"),
    (c"work_mem", c"32MB"),
    (c"extra_float_digits", c"1"),
    (c"timezone", c"UTC"),
    (c"opencl.fallback", c"on"),
];
const DIFFERENCES: &str = "
    WITH expected AS (TABLE cl_self_test_expected), got AS (TABLE cl_self_test_got)
    SELECT 'PostgreSQL alone gives ' || answer FROM (TABLE expected EXCEPT ALL TABLE got) missing
    UNION ALL SELECT 'the device alone gives ' || answer FROM (TABLE got EXCEPT ALL TABLE expected) surplus
    UNION ALL SELECT NULL ORDER BY 1 LIMIT 1";

pub fn self_test(call: Call) -> Nullable {
    let rows = call.rows();
    client::with_context(false, WaitLimit::Unlimited, |_| Ok(()))
        .unwrap_or_else(|error| error.report("").raise());
    SETTINGS.into_iter().for_each(|(name, value)| set(name, value));
    let _uncounted = stats::Pause::begin();
    use_device(false);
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

/// The function has a `SET` clause, so PostgreSQL restores the setting when the call ends.
fn set(name: &CStr, value: &CStr) {
    let (context, source) = (pg_sys::GucContext::PGC_USERSET, pg_sys::GucSource::PGC_S_SESSION);
    // SAFETY: both are C strings.
    unsafe {
        pg_sys::set_config_option(
            name.as_ptr(),
            value.as_ptr(),
            context,
            source,
            pg_sys::GucAction::GUC_ACTION_SAVE,
            true,
            0,
            false,
        )
    };
}

fn use_device(is_used: bool) {
    set(c"opencl.enabled", if is_used { c"on" } else { c"off" });
    set(c"enable_seqscan", if is_used { c"off" } else { c"on" });
}

fn run(sql: &str) {
    Spi::run(sql).expect("the statements are valid");
}

/// EXPLAIN tells where the very execution ran whose rows are compared.
fn compare(query: &str) -> (&'static str, Option<String>) {
    let query = format!("SELECT answer::text FROM ({query}) answer");
    run(&format!("CREATE TEMPORARY TABLE cl_self_test_expected AS {query}"));
    use_device(true);
    let explain =
        format!("EXPLAIN (ANALYZE, FORMAT JSON) CREATE TEMPORARY TABLE cl_self_test_got AS {query}");
    let plan = Spi::get_one::<pgrx::Json>(&explain).ok().flatten().expect("EXPLAIN gives a plan").0;
    use_device(false);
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

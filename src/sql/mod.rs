//! The SQL functions. `sql/install.sql` declares them.

mod advise;
mod arrays;
mod bounds;
mod context;
mod devices;
mod index_argument;
mod index_info;
mod indexes;
mod select;
mod self_test;
mod stat_queries;
mod workers;

pgrx::extension_sql_file!("../../sql/install.sql", name = "install", bootstrap);

/// Exports functions of `fn(Call) -> Nullable` to SQL, each under the name on its left. In brackets the name
/// may be followed by one for the call's raw information.
macro_rules! export {
    ($($symbol:ident $([$raw:ident])? => $function:expr;)*) => {$(
        const _: () = {
            #[unsafe(export_name = concat!("pg_finfo_", stringify!($symbol)))]
            extern "C" fn info() -> &'static pgrx::pg_sys::Pg_finfo_record {
                &pgrx::pg_sys::Pg_finfo_record { api_version: 1 }
            }

            #[unsafe(export_name = stringify!($symbol))]
            unsafe extern "C-unwind" fn call(info: pgrx::pg_sys::FunctionCallInfo) -> pgrx::pg_sys::Datum {
                fn typed<F: Fn($crate::pg::fmgr::call::Call) -> $crate::pg::Nullable>(function: F) -> F {
                    function
                }
                $(let $raw = info;)?
                let function = typed($function);
                // SAFETY: PostgreSQL passes the running call, and each function returns its declared type.
                unsafe {
                    let call = $crate::pg::fmgr::call::Call::new(info);
                    $crate::pg::entry::enter(|| call.result(function(call)))
                }
            }
        };
    )*};
}

use bounds::Form::{Between, Comparison};

use crate::index::group;
use crate::pg::fmgr::call::Sql;

export! {
    opencl_handler => |_| Some(crate::index::routine().into());
    opencl_options => |call| {
        // SAFETY: its argument is of type internal, so only PostgreSQL can call it.
        unsafe { crate::index::declare_for_column(call.argument(0)?.cast_mut_ptr()) };
        call.argument(0)
    };
    // SAFETY: it is the running call's information.
    cl_columns[info] => |_| Some(unsafe { group::pack(info) });
    cl_column_group_in => |_| group::refuse_use();
    cl_column_group_out => |_| group::refuse_use();
    cl_column_group_analyze => |_| false.sql();
    cl_devices => devices::devices;
    cl_platforms => devices::platforms;
    cl_device_info => devices::info;
    cl_device_properties => devices::properties;
    cl_context => context::context;
    cl_programs => context::programs;
    cl_release_context => context::release;
    cl_select => |call| select::select(call, Comparison);
    cl_select_between => |call| select::select(call, Between);
    cl_approx_count => |call| select::approximate_count(call, Comparison);
    cl_approx_count_between => |call| select::approximate_count(call, Between);
    cl_filter => |call| arrays::filter(call, Comparison);
    cl_filter_between => |call| arrays::filter(call, Between);
    cl_positions => |call| arrays::positions(call, Comparison);
    cl_positions_between => |call| arrays::positions(call, Between);
    cl_prewarm => indexes::prewarm;
    cl_compact => indexes::compact;
    // A database calls the first of each pair until its extension is updated.
    cl_workers => |call| workers::workers(call, 10);
    cl_workers_0_2 => |call| workers::workers(call, 13);
    cl_index_info => |call| index_info::info(call, 12);
    cl_index_info_0_2 => |call| index_info::info(call, 13);
    cl_index_check => indexes::check;
    cl_self_test => self_test::self_test;
    cl_advise => advise::for_query;
    cl_advise_declined => advise::for_declined;
    cl_stat_queries => stat_queries::queries;
    cl_stat_reset => stat_queries::reset;
}

//! The SQL functions. `sql/install.sql` declares them.

mod arrays;
mod bounds;
mod context;
mod devices;
mod indexes;
mod select;

pgrx::extension_sql_file!("../../sql/install.sql", name = "install", bootstrap);

/// Exports functions of `fn(Call) -> Nullable` to SQL, each under the name on its left.
macro_rules! export {
    ($($symbol:ident => $function:expr;)*) => {$(
        const _: () = {
            #[unsafe(export_name = concat!("pg_finfo_", stringify!($symbol)))]
            extern "C" fn info() -> &'static pgrx::pg_sys::Pg_finfo_record {
                &pgrx::pg_sys::Pg_finfo_record { api_version: 1 }
            }

            #[unsafe(export_name = stringify!($symbol))]
            unsafe extern "C-unwind" fn call(info: pgrx::pg_sys::FunctionCallInfo) -> pgrx::pg_sys::Datum {
                let function: fn($crate::pg::fmgr::call::Call) -> $crate::pg::Nullable = $function;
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

export! {
    opencl_handler => |_| Some(crate::index::routine().into());
    opencl_options => |call| {
        // SAFETY: its argument is of type internal, so only PostgreSQL can call it.
        unsafe { crate::index::declare_for_column(call.argument(0)?.cast_mut_ptr()) };
        call.argument(0)
    };
    cl_devices => devices::devices;
    cl_platforms => devices::platforms;
    cl_device_info => devices::info;
    cl_device_properties => devices::properties;
    cl_context => context::context;
    cl_programs => context::programs;
    cl_workers => context::workers;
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
    cl_index_info => indexes::info;
    cl_index_check => indexes::check;
}

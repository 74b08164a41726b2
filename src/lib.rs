//! Filters and aggregates of PostgreSQL tables on OpenCL devices.
//!
//! Imports run one way: `sql` → `nodes` → `exec` → `device` and `eval`. Of those, `device` uses `client` and
//! `live`, which uses `index`, and `eval` uses `plan`. Below all of them lie `runtime_dir`, `stats`, `types` and `pg`.
//! `docs/design.md` gives the reasons.

#![feature(alloc_error_hook)]

mod client;
mod device;
mod error;
mod eval;
mod exec;
mod index;
mod injection_points;
mod live;
mod nodes;
mod pg;
mod plan;
mod runtime_dir;
mod settings;
mod sql;
mod stats;
mod types;

::pgrx::pg_module_magic!(name, version);

/// # Safety
/// Only PostgreSQL calls it, once.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn _PG_init() {
    pg::out_of_memory::install_hook();
    // SAFETY: the caller's promise.
    unsafe {
        pg::entry::enter(|| {
            settings::define();
            index::init();
            nodes::init();
            device::autoprewarm::init();
        })
    }
}

/// What `cargo pgrx test` asks of the crate.
#[cfg(test)]
pub mod pg_test {
    pub fn setup(_options: Vec<&str>) {}

    pub fn postgresql_conf_options() -> Vec<&'static str> {
        Vec::new()
    }
}

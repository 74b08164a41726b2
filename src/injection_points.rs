//! Points at which an isolation test holds a backend, and guards that it takes out to show that it
//! would notice. Without the `test_hooks` feature they compile to nothing.

#[cfg(feature = "test_hooks")]
mod present {
    use std::ffi::CString;

    use pgrx::guc::{GucContext, GucFlags, GucRegistry, GucSetting};
    use pgrx::pg_sys;

    type Names = GucSetting<Option<CString>>;
    static PAUSE: Names = Names::new(None);
    static WITHOUT: Names = Names::new(None);

    pub fn define_settings() {
        for (name, description, setting) in [
            (c"opencl.test_pause", c"Names points at which to wait for an advisory lock.", &PAUSE),
            (c"opencl.test_without", c"Names guards to take out.", &WITHOUT),
        ] {
            GucRegistry::define_string_guc(
                name,
                description,
                c"",
                setting,
                GucContext::Suset,
                GucFlags::NO_SHOW_ALL,
            );
        }
    }

    fn position(setting: &Names, name: &str) -> Option<usize> {
        setting.get()?.to_string_lossy().split(',').position(|listed| listed == name)
    }

    /// Waits while another session holds advisory lock 4242, plus the point's position in the setting.
    pub fn pause(point: &str) {
        if let Some(position) = position(&PAUSE, point) {
            let key = [Some(pg_sys::Datum::from(4242 + position))];
            // SAFETY: both functions take one bigint.
            unsafe {
                pgrx::direct_function_call_as_datum(pg_sys::pg_advisory_lock_shared_int8, &key);
                pgrx::direct_function_call_as_datum(pg_sys::pg_advisory_unlock_shared_int8, &key);
            }
        }
    }

    pub fn guarded(guard: &str) -> bool {
        position(&WITHOUT, guard).is_none()
    }
}

#[cfg(not(feature = "test_hooks"))]
mod present {
    pub fn define_settings() {}

    pub fn pause(_point: &str) {}

    pub fn guarded(_guard: &str) -> bool {
        true
    }
}

pub use present::*;

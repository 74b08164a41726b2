//! `device_bits`, of an index and of each of its keys. That of a call of `cl_columns` holds for all its arguments.

use std::cell::Cell;
use std::ffi::CStr;
use std::mem::offset_of;

use pgrx::pg_sys;

use super::relation::Index;
use crate::pg::compat;
use crate::pg::entry::enter;

const NAME: &CStr = c"device_bits";
const DESCRIPTION: &CStr = c"Most bits of each value that the device holds";
pub const ALL_BITS: u8 = 64;

#[repr(C)]
struct Options {
    length: i32,
    /// This is 0 if the option is not set.
    device_bits: i32,
}

thread_local! {
    static KIND: Cell<pg_sys::relopt_kind::Type> = const { Cell::new(0) };
}

pub fn register() {
    // SAFETY: the strings are static. Nothing stored depends on the option, so it needs no strong lock.
    unsafe {
        KIND.set(pg_sys::add_reloption_kind());
        pg_sys::add_int_reloption(
            KIND.get(),
            NAME.as_ptr(),
            DESCRIPTION.as_ptr(),
            0,
            1,
            ALL_BITS.into(),
            pg_sys::ShareUpdateExclusiveLock as i32,
        );
    }
}

pub unsafe extern "C-unwind" fn parse(options: pg_sys::Datum, validate: bool) -> *mut pg_sys::bytea {
    let field = compat::integer_option(NAME, offset_of!(Options, device_bits));
    // SAFETY: PostgreSQL calls this, and the field describes the struct.
    unsafe {
        enter(|| {
            pg_sys::build_reloptions(options, validate, KIND.get(), size_of::<Options>(), &field, 1).cast()
        })
    }
}

/// The operator class's support function.
///
/// # Safety
/// `options` is what PostgreSQL passes to such a function.
pub unsafe fn declare_for_column(options: *mut pg_sys::local_relopts) {
    // SAFETY: the caller's promise.
    unsafe {
        pg_sys::init_local_reloptions(options, size_of::<Options>());
        pg_sys::add_local_int_reloption(
            options,
            NAME.as_ptr(),
            DESCRIPTION.as_ptr(),
            0,
            1,
            ALL_BITS.into(),
            offset_of!(Options, device_bits) as i32,
        );
    }
}

impl Index<'_> {
    /// The most bits of each column that a device may hold.
    pub fn device_bits(&self) -> Vec<u8> {
        let relation = self.relation().raw();
        // SAFETY: the index is open, and each pointer is NULL or to options that were parsed above.
        unsafe {
            let bits = |options: *mut pg_sys::bytea| {
                options
                    .cast::<Options>()
                    .as_ref()
                    .map(|options| options.device_bits as u8)
                    .filter(|&bits| bits > 0)
            };
            let keys = pg_sys::RelationGetIndexAttOptions(relation, false);
            let of_key = |position| if keys.is_null() { None } else { bits(*keys.add(position)) };
            let of_columns = self.keys.iter().enumerate().flat_map(|(position, key)| {
                std::iter::repeat_n(
                    of_key(position).or(bits((*relation).rd_options)).unwrap_or(ALL_BITS),
                    key.types.len(),
                )
            });
            of_columns.collect()
        }
    }
}

//! Memory that all of a server's backends share, although the library has not been preloaded.
//!
//! PostgreSQL leaves a little of its main segment unassigned, which is enough for a few words. Anything larger is a dynamic
//! segment, whose handle is in such a word. Both are cleared when the server restarts, also after a crash.

use std::cell::UnsafeCell;
use std::ffi::CStr;
use std::ptr;
use std::sync::atomic::{AtomicU32, Ordering::SeqCst};

use bytemuck::Zeroable;
use pgrx::PgSqlErrorCode as Code;
use pgrx::pg_sys::{self, LWLockMode};

use super::catch::catch;
use super::compat;

fn is_shortage(code: Code) -> bool {
    use Code::{
        ERRCODE_DISK_FULL, ERRCODE_INSUFFICIENT_RESOURCES, ERRCODE_INTERNAL_ERROR, ERRCODE_OUT_OF_MEMORY,
    };
    // A file that cannot be made for a reason without a code of its own is an internal error.
    [ERRCODE_DISK_FULL, ERRCODE_INSUFFICIENT_RESOURCES, ERRCODE_INTERNAL_ERROR, ERRCODE_OUT_OF_MEMORY]
        .contains(&code)
}

/// The word of that name, which is 0 at first. The error says why there is no room for it. The caller must hold no
/// lightweight lock.
pub fn word(name: &CStr) -> Result<&'static AtomicU32, String> {
    // SAFETY: the call holds only a lightweight lock, which from 19 on it does not release before it raises.
    // The memory is aligned, starts as zeros, and stays.
    unsafe {
        let word = catch(is_shortage, || {
            &*pg_sys::ShmemInitStruct(name.as_ptr(), size_of::<AtomicU32>(), &mut false).cast()
        });
        if pg_sys::PG_MAJORVERSION_NUM >= 19 && word.is_err() {
            pg_sys::LWLockReleaseAll();
        }
        word
    }
}

/// A value with a lightweight lock.
#[repr(C, align(64))]
pub struct Locked<T> {
    lock: UnsafeCell<pg_sys::LWLock>,
    value: UnsafeCell<T>,
}

impl<T: Zeroable> Locked<T> {
    /// The `count` values of that name, which the first caller makes. They stay mapped until this process ends.
    ///
    /// # Safety
    /// All callers give the same type and count for a name.
    pub unsafe fn array(name: &'static CStr, count: usize) -> Result<&'static [Self], String> {
        let handle = word(name)?;
        // SAFETY: the caller's promise. Neither function holds a lock when it fails to map a segment. Without a
        // resource owner, a mapping lasts for the session.
        unsafe {
            let owner = ptr::replace(&raw mut pg_sys::CurrentResourceOwner, ptr::null_mut());
            let first = catch(is_shortage, || match handle.load(SeqCst) {
                0 => Self::create(name, handle, count),
                known => pg_sys::dsm_attach(known),
            });
            pg_sys::CurrentResourceOwner = owner;
            let segment = Some(first?).filter(|segment| !segment.is_null()).ok_or("the segment has gone")?;
            let first = Self::first_in(segment);
            compat::name_tranche((*(*first).lock.get()).tranche.into(), name);
            Ok(std::slice::from_raw_parts(first, count))
        }
    }

    /// A segment in the main shared memory need not be aligned as the values are.
    unsafe fn first_in(segment: *mut pg_sys::dsm_segment) -> *mut Self {
        // SAFETY: the segment is mapped.
        let start = unsafe { pg_sys::dsm_segment_address(segment) };
        start.map_addr(|address| address.next_multiple_of(align_of::<Self>())).cast()
    }

    unsafe fn create(name: &'static CStr, handle: &AtomicU32, count: usize) -> *mut pg_sys::dsm_segment {
        // SAFETY: the segment has room for the values, and no other process knows it before they are complete.
        unsafe {
            let segment = pg_sys::dsm_create(count * size_of::<Self>() + align_of::<Self>(), 0);
            let (first, tranche) = (Self::first_in(segment), compat::new_tranche(name));
            first.write_bytes(0, count);
            (0..count).for_each(|at| pg_sys::LWLockInitialize((*first.add(at)).lock.get(), tranche));
            match handle.compare_exchange(0, pg_sys::dsm_segment_handle(segment), SeqCst, SeqCst) {
                Ok(_) => {
                    pg_sys::dsm_pin_segment(segment);
                    segment
                }
                Err(winner) => {
                    pg_sys::dsm_detach(segment);
                    pg_sys::dsm_attach(winner)
                }
            }
        }
    }

    /// Others may read meanwhile. An error's abort releases the lock.
    pub fn read<R>(&self, work: impl FnOnce(&T) -> R) -> R {
        // SAFETY: the lock keeps writers out.
        self.holding(LWLockMode::LW_SHARED, || work(unsafe { &*self.value.get() }))
    }

    pub fn write<R>(&self, work: impl FnOnce(&mut T) -> R) -> R {
        // SAFETY: the lock keeps all others out.
        self.holding(LWLockMode::LW_EXCLUSIVE, || work(unsafe { &mut *self.value.get() }))
    }

    fn holding<R>(&self, mode: LWLockMode::Type, work: impl FnOnce() -> R) -> R {
        // SAFETY: the lock has been initialised.
        unsafe { pg_sys::LWLockAcquire(self.lock.get(), mode) };
        let result = work();
        // SAFETY: it has been taken above.
        unsafe { pg_sys::LWLockRelease(self.lock.get()) };
        result
    }
}

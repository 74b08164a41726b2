//! Time zones.

use std::ffi::CStr;

use pgrx::pg_sys;

/// The seconds from the Unix epoch to PostgreSQL's, which is 1 January 2000.
pub const EPOCH_SECONDS: i64 = 946_684_800;

#[derive(Clone, Copy)]
pub struct Zone(*mut pg_sys::pg_tz);

impl Zone {
    /// A zone whose offset is never known.
    pub const UNKNOWN: Self = Self(std::ptr::null_mut());

    pub fn of_session() -> Self {
        // SAFETY: a backend has one thread.
        Self(unsafe { pg_sys::session_timezone })
    }

    pub fn named(name: &CStr) -> Option<Self> {
        // SAFETY: it returns NULL or a zone, which is never freed.
        Some(Self(unsafe { pg_sys::pg_tzset(name.as_ptr()) })).filter(|zone| !zone.0.is_null())
    }

    /// Whether `AT TIME ZONE 'UTC'` shifts times in a session with this zone. From PostgreSQL 18 on, it does if the zone
    /// has that abbreviation for another offset, as `UTC+3` has.
    pub fn redefines_utc(self) -> bool {
        #[cfg(any(feature = "pg18", feature = "pg19"))]
        {
            let (mut is_fixed, mut offset, mut is_dst) = (false, 0, 0);
            // SAFETY: every pointer is to a local, but for the name and the zone.
            let is_known = unsafe {
                pg_sys::pg_timezone_abbrev_is_known(
                    c"UTC".as_ptr(),
                    &mut is_fixed,
                    &mut offset,
                    &mut is_dst,
                    self.0,
                )
            };
            is_known && (!is_fixed || offset != 0)
        }
        #[cfg(not(any(feature = "pg18", feature = "pg19")))]
        false
    }

    /// The offset from UTC in seconds at a Unix time, and when it next changes, if it does.
    pub fn offset_at(self, time: i64) -> Option<(i64, Option<i64>)> {
        // PostgreSQL continues a zone's rules only after its last stored change, and finds no further one in that very second.
        self.next_boundary(time)
            .and_then(|known| if known.1.is_some() { Some(known) } else { self.next_boundary(time + 1) })
    }

    fn next_boundary(self, time: i64) -> Option<(i64, Option<i64>)> {
        if self.0.is_null() {
            return None;
        }
        let (mut before, mut after, mut before_dst, mut after_dst, mut change) = (0, 0, 0, 0, 0);
        // SAFETY: every pointer is to a local, but for the zone.
        let found = unsafe {
            pg_sys::pg_next_dst_boundary(
                &time,
                &mut before,
                &mut before_dst,
                &mut change,
                &mut after,
                &mut after_dst,
                self.0,
            )
        };
        (found >= 0).then_some((before, (found > 0).then_some(change)))
    }

    /// Whether the offset changes within `margin` seconds of a Unix time.
    pub fn changes_near(self, time: i64, margin: i64) -> bool {
        self.offset_at(time - margin)
            .is_none_or(|(_, change)| change.is_some_and(|change| change <= time + margin))
    }
}

//! How a worker ends an idle session without cutting off a query that is just starting.

use std::sync::atomic::{AtomicU32, Ordering::SeqCst};
use std::time::Duration;

const IDLE: u32 = 0;
const BUSY: u32 = 1;
const CLOSED: u32 = 2;

/// Two words at the end of the region's message area, which both sides may use at any time.
#[repr(C)]
pub struct Presence {
    state: AtomicU32,
    idle_milliseconds: AtomicU32,
}

impl Presence {
    /// The backend begins some work. False if the worker has closed the session.
    pub fn enter(&self, idle_timeout: Duration) -> bool {
        self.idle_milliseconds.store(idle_timeout.as_millis() as u32, SeqCst);
        self.state.compare_exchange(IDLE, BUSY, SeqCst, SeqCst) != Err(CLOSED)
    }

    pub fn leave(&self) {
        let _ = self.state.compare_exchange(BUSY, IDLE, SeqCst, SeqCst);
    }

    pub fn is_busy(&self) -> bool {
        self.state.load(SeqCst) == BUSY
    }

    /// Zero for none.
    pub fn idle_timeout(&self) -> Duration {
        Duration::from_millis(self.idle_milliseconds.load(SeqCst).into())
    }

    /// The worker closes the session, unless the backend is at work.
    pub fn close(&self) -> bool {
        self.state.compare_exchange(IDLE, CLOSED, SeqCst, SeqCst).is_ok()
    }
}

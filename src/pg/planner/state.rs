//! State of ours that lasts as long as the planner's memory.

use std::cell::RefCell;
use std::mem::ManuallyDrop;
use std::thread::LocalKey;

use pgrx::pg_sys;

use crate::pg::memory::Memory;

/// A value for each memory context in which queries are being planned. It belongs in a `thread_local!`.
pub struct PlannerState<T>(RefCell<ManuallyDrop<Vec<(pg_sys::MemoryContext, T)>>>);

/// Drops the value of a context, when that is reset.
struct Forget<T: 'static>(&'static LocalKey<PlannerState<T>>, pg_sys::MemoryContext);

impl<T> Drop for Forget<T> {
    fn drop(&mut self) {
        self.0.with(|state| state.0.borrow_mut().retain(|(context, _)| *context != self.1));
    }
}

impl<T: Default> PlannerState<T> {
    pub const fn new() -> Self {
        Self(RefCell::new(ManuallyDrop::new(Vec::new())))
    }

    /// Runs `work` on the value for the planner's `memory`. It must not plan a query.
    pub fn with<R>(key: &'static LocalKey<Self>, memory: Memory, work: impl FnOnce(&mut T) -> R) -> R {
        key.with(|state| {
            let known = state.0.borrow().iter().position(|(context, _)| *context == memory.raw());
            let position = known.unwrap_or_else(|| {
                memory.keep(Forget(key, memory.raw()));
                state.0.borrow_mut().push((memory.raw(), T::default()));
                state.0.borrow().len() - 1
            });
            work(&mut state.0.borrow_mut()[position].1)
        })
    }
}

//! A number that travels from the planning of a statement to each of its executions, even if no node of ours is in the plan.
//!
//! It is one of the plan's dependencies, on a system cache that does not exist. The plan cache copies it and ignores it.

use pgrx::pg_sys::{self, NodeTag};

use super::level::Level;
use crate::pg::memory::{Memory, make_node};
use crate::pg::nodes::list::items;

const CACHE: i32 = -0x0c1e;

/// # Safety
/// `dependencies` is a list of `PlanInvalItem`.
pub unsafe fn find(dependencies: *mut pg_sys::List) -> Option<*mut u32> {
    // SAFETY: the caller's promise.
    unsafe {
        items::<pg_sys::PlanInvalItem>(dependencies)
            .find(|&item| (*item).cacheId == CACHE)
            .map(|item| &raw mut (*item).hashValue)
    }
}

impl Level {
    /// The mark of the statement that this level belongs to.
    pub fn mark(self) -> Option<u32> {
        // SAFETY: the list lives as long as the planning.
        unsafe { find((*(*self.0).glob).invalItems).map(|mark| *mark) }
    }

    pub fn set_mark(self, value: u32) {
        // SAFETY: the struct is that of its tag, and is made in the memory that lasts as long as the planning.
        unsafe {
            let dependencies = &raw mut (*(*self.0).glob).invalItems;
            let mark = find(*dependencies).unwrap_or_else(|| {
                Memory::new((*self.0).planner_cxt).within(|| {
                    let item = make_node::<pg_sys::PlanInvalItem>(NodeTag::T_PlanInvalItem);
                    (*item).cacheId = CACHE;
                    *dependencies = pg_sys::lappend(*dependencies, item.cast());
                    &raw mut (*item).hashValue
                })
            });
            *mark = value;
        }
    }
}

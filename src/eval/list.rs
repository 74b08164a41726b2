//! Prepares the list of a comparison under ANY or ALL, so that an entry of a dictionary need not be compared with every
//! element.

use opencl_ext_core::plan::Comparison;
use pgrx::pg_sys::Datum;

use super::key_table::KeyTable;
use crate::pg::check_for_interrupts;
use crate::pg::fmgr::function::{Function, defaults};
use crate::pg::memory::Memory;
use crate::plan::key::Key;

/// Stands for a list, in the question whether a value compares in some way with any of its elements.
pub enum List {
    /// The value must equal one of these.
    Set(KeyTable),
    /// The value compares so with one of these elements if it does with any.
    Representatives(Vec<Datum>),
}

impl List {
    /// It allocates in the current context, which must outlive it.
    ///
    /// # Safety
    /// The elements are of the key's type, which can make that comparison, and outlive the list.
    pub unsafe fn new(key: Key, comparison: Comparison, elements: &[Datum]) -> Self {
        let scratch = Memory::child();
        if !matches!(comparison, Comparison::Equal | Comparison::NotEqual) {
            // A value is below some element if it is below the greatest.
            let compare = Function::new(defaults(key.key_type.oid()).compare, key.collation);
            let extreme = elements.iter().copied().reduce(|best, next| {
                // SAFETY: the caller's promise; the result is a plain number.
                let order = unsafe { briefly(scratch, || compare.call2(best, next).value() as i32) };
                if comparison.holds(order.cmp(&0)) { next } else { best }
            });
            return Self::Representatives(extreme.into_iter().collect());
        }
        let (mut set, memory) = (KeyTable::new(&[key]), Memory::child());
        let mut numbers = elements.iter().map(|&element| {
            // SAFETY: the caller's promise; the result is a plain number.
            unsafe { briefly(scratch, || set.find_or_add(&[Some(element)], memory)) }
        });
        if comparison == Comparison::NotEqual {
            // No value equals two different elements.
            let second = numbers.position(|number| number > 0).map(|position| elements[position]);
            return Self::Representatives(elements.first().copied().into_iter().chain(second).collect());
        }
        numbers.for_each(drop);
        Self::Set(set)
    }
}

/// Runs `work` in `scratch`, and frees what it has allocated there.
///
/// # Safety
/// Nothing in the context is used afterwards.
pub unsafe fn briefly<T>(scratch: Memory, work: impl FnOnce() -> T) -> T {
    check_for_interrupts();
    let result = scratch.within(work);
    // SAFETY: the caller's promise.
    unsafe { scratch.reset() };
    result
}

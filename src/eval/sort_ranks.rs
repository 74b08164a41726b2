//! Computes sort ranks: small integers that are in the same order as PostgreSQL's values, and much faster to
//! sort.

use pgrx::pg_sys::Datum;

use crate::pg::check_for_interrupts;
use crate::pg::fmgr::function::{Function, defaults};
use crate::plan::key::Key;

/// For each value, how many of them sort before it. It allocates in the current context.
///
/// # Safety
/// The values are of the key's type.
pub unsafe fn ranks(key: Key, values: &[Datum]) -> Vec<u32> {
    let compare = Function::new(defaults(key.key_type.oid()).compare, key.collation);
    let order = |&a: &usize, &b: &usize| {
        check_for_interrupts();
        // SAFETY: the caller's promise.
        (unsafe { compare.call2(values[a], values[b]) }.value() as i32).cmp(&0)
    };
    let (mut sorted, mut ranks, mut rank): (Vec<_>, _, _) =
        ((0..values.len()).collect(), vec![0; values.len()], 0);
    sorted.sort_by(order);
    for equal in sorted.chunk_by(|a, b| order(a, b).is_eq()) {
        equal.iter().for_each(|&index| ranks[index] = rank);
        rank += equal.len() as u32;
    }
    ranks
}

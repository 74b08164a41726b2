//! Says whose default operator class may be called for the values of dead and hidden rows.
//!
//! Such a class is *trusted*. It came with PostgreSQL, or it is written in C for a base type of an extension.
//! A B-tree or a hash index calls those functions for dead entries too, so they accept every value of their
//! type. An array, a range or a composite type is trusted if its parts are, but see [`has_composite`].

use pgrx::pg_sys::{self, Oid};

use super::function::{defaults, is_built_in, is_strict_c, operator_function};
use crate::pg::check_stack_depth;

/// What a type's trusted class can do besides equality.
#[derive(Debug, Clone, Copy)]
pub struct Trusted {
    pub ordered: bool,
}

pub fn trusted_class(type_oid: Oid) -> Option<Trusted> {
    check_stack_depth();
    // SAFETY: it raises for an unknown type.
    let type_oid = unsafe { pg_sys::getBaseType(type_oid) };
    let class = Some(defaults(type_oid)).filter(|class| class.equality != Oid::INVALID)?;
    let outermost = Trusted { ordered: class.compare != Oid::INVALID };
    let parts = parts(type_oid)?;
    let functions = [operator_function(class.equality), class.compare, class.hash];
    let of_extension = || {
        !is_built_in(type_oid)
            && (kind(type_oid), parts.len()) == (pg_sys::TYPTYPE_BASE, 0)
            && functions.into_iter().all(|function| function == Oid::INVALID || is_strict_c(function))
    };
    // A user's class can join a built-in family, or arrange built-in functions in a family of its own.
    let sound = class.families.into_iter().chain(functions).all(is_built_in) || of_extension();
    parts.into_iter().try_fold(sound.then_some(outermost)?, |all, part| {
        let part = trusted_class(part)?;
        Some(Trusted { ordered: all.ordered && part.ordered })
    })
}

/// The type's `typtype`, or 0 if there is no such type.
pub fn kind(type_oid: Oid) -> u8 {
    // SAFETY: no precondition.
    unsafe { pg_sys::get_typtype(type_oid) as u8 }
}

/// Whether a type is composite, or is made of one that is. No function may read a dead value of such a type. A
/// transaction that was rolled back may have added a field to it, and a later field of another type then has the same
/// attribute number.
pub fn has_composite(type_oid: Oid) -> bool {
    kind(innermost(type_oid)) == pg_sys::TYPTYPE_COMPOSITE
}

/// The type that is left when all domains, arrays and ranges around it are taken away.
pub fn innermost(mut type_oid: Oid) -> Oid {
    loop {
        // SAFETY: the first call raises for an unknown type. The others give the invalid OID for another kind.
        let parts = unsafe {
            type_oid = pg_sys::getBaseType(type_oid);
            [
                pg_sys::get_element_type(type_oid),
                pg_sys::get_range_subtype(type_oid),
                pg_sys::get_multirange_range(type_oid),
            ]
        };
        let Some(part) = parts.into_iter().find(|&part| part != Oid::INVALID) else { return type_oid };
        type_oid = part;
    }
}

/// The types whose default classes the type's own operators call. `None` if they call anything else.
fn parts(type_oid: Oid) -> Option<Vec<Oid>> {
    // SAFETY: each arm asks what a type of that kind has. An entry of the type cache is never freed, and the
    // descriptor is a copy of our own.
    unsafe {
        match kind(type_oid) {
            pg_sys::TYPTYPE_COMPOSITE => {
                let fields =
                    pgrx::PgTupleDesc::from_pg_is_copy(pg_sys::lookup_rowtype_tupdesc_copy(type_oid, -1));
                Some(fields.iter().filter(|field| !field.attisdropped).map(|field| field.atttypid).collect())
            }
            pg_sys::TYPTYPE_RANGE => {
                let range = pg_sys::lookup_type_cache(type_oid, pg_sys::TYPECACHE_RANGE_INFO as i32);
                let (compare, subtype) =
                    ((*range).rng_cmp_proc_finfo.fn_oid, pg_sys::get_range_subtype(type_oid));
                (compare == defaults(subtype).compare).then(|| vec![subtype])
            }
            pg_sys::TYPTYPE_MULTIRANGE => Some(vec![pg_sys::get_multirange_range(type_oid)]),
            pg_sys::TYPTYPE_PSEUDO => None,
            _ => Some(
                [pg_sys::get_element_type(type_oid)]
                    .into_iter()
                    .filter(|&element| element != Oid::INVALID)
                    .collect(),
            ),
        }
    }
}

/// Whether the default B-tree class of a base type declares that equal values have the same bytes.
pub fn has_equal_images(type_oid: Oid) -> bool {
    let support = pg_sys::BTEQUALIMAGE_PROC as i16;
    // SAFETY: it gives the invalid OID where the family has no such function.
    let declared =
        unsafe { pg_sys::get_opfamily_proc(defaults(type_oid).families[0], type_oid, type_oid, support) };
    declared.to_u32() == pg_sys::F_BTEQUALIMAGE
}

/// The B-tree symbol that stands for an operator of a type's default class, or for the negator of its equality.
pub fn symbol_in_class(operator: Oid, type_oid: Oid) -> Option<&'static str> {
    let class = defaults(type_oid);
    // SAFETY: both give 0 where the catalogue has no such row.
    let (negator, strategy) = unsafe {
        (pg_sys::get_negator(class.equality), pg_sys::get_op_opfamily_strategy(operator, class.families[0]))
    };
    match strategy {
        _ if operator == class.equality => Some("="),
        _ if operator == negator => Some("<>"),
        1 => Some("<"),
        2 => Some("<="),
        4 => Some(">="),
        5 => Some(">"),
        _ => None,
    }
}

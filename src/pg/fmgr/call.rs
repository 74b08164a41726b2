//! The arguments and the result of a SQL function's call.

use pgrx::pg_sys::{self, Datum, Oid};

use super::array::Storage;
use crate::pg::Nullable;
use crate::pg::memory::{copy_bytes, varlena_content};
use crate::pg::nodes::node::Node;

#[derive(Clone, Copy)]
pub struct Call(pg_sys::FunctionCallInfo);

impl Call {
    /// # Safety
    /// This is the running call's information.
    pub unsafe fn new(info: pg_sys::FunctionCallInfo) -> Self {
        Self(info)
    }

    pub fn argument(self, position: usize) -> Nullable {
        // SAFETY: the slice has the call's arguments.
        let argument = unsafe { (*self.0).args.as_slice((*self.0).nargs as usize) }[position];
        (!argument.isnull).then_some(argument.value)
    }

    pub fn argument_type(self, position: usize) -> Oid {
        // SAFETY: it gives the invalid OID where the call has no expression.
        unsafe { pg_sys::get_fn_expr_argtype((*self.0).flinfo, position as i32) }
    }

    pub fn collation(self) -> Oid {
        // SAFETY: the call is running.
        unsafe { (*self.0).fncollation }
    }

    /// An argument that is declared as text, in the server's encoding.
    pub fn text(self, position: usize) -> Option<Vec<u8>> {
        assert_eq!(self.declared_types()[position], pg_sys::TEXTOID);
        // SAFETY: the argument is text.
        self.argument(position).map(|text| unsafe { varlena_content(text, None) }.to_vec())
    }

    /// The schema of the running function.
    pub fn namespace(self) -> Oid {
        // SAFETY: the running function exists.
        unsafe { pg_sys::get_func_namespace((*(*self.0).flinfo).fn_oid) }
    }

    /// The types of the arguments in the function's declaration.
    fn declared_types(self) -> Vec<Oid> {
        let (mut types, mut count) = (std::ptr::null_mut(), 0);
        // SAFETY: the running function exists, and the call gives an array of `count` types.
        unsafe {
            pg_sys::get_func_signature((*(*self.0).flinfo).fn_oid, &mut types, &mut count);
            std::slice::from_raw_parts(types, count as usize).to_vec()
        }
    }

    /// An argument as a constant. Text becomes a literal of unknown type, which the parser reads as
    /// whatever it is compared with.
    pub fn operand(self, position: usize) -> Node {
        let (mut type_oid, mut value) = (self.argument_type(position), self.argument(position));
        if type_oid == pg_sys::TEXTOID {
            type_oid = pg_sys::UNKNOWNOID;
            // SAFETY: the argument is text.
            value =
                value.map(|text| copy_bytes(&[unsafe { varlena_content(text, None) }, &[0]].concat()).into());
        }
        // SAFETY: the datum is of the type.
        unsafe {
            let (mut length, mut by_value) = (0, false);
            pg_sys::get_typlenbyval(type_oid, &mut length, &mut by_value);
            let (collation, datum) = (pg_sys::get_typcollation(type_oid), value.unwrap_or(Datum::null()));
            Node::new(pg_sys::makeConst(
                type_oid,
                -1,
                collation,
                length.into(),
                datum,
                value.is_none(),
                by_value,
            ))
        }
    }

    /// Sets the call's null flag, and returns the Datum that the function must return for `value`.
    ///
    /// # Safety
    /// The value has the function's result type.
    pub unsafe fn result(self, value: Nullable) -> Datum {
        // SAFETY: the call is running.
        unsafe { (*self.0).isnull = value.is_none() };
        value.unwrap_or(Datum::null())
    }

    /// Starts the result of a function that returns a set of rows.
    pub fn rows(self) -> Rows {
        // SAFETY: it raises unless the caller accepts a materialised set, and then sets both fields.
        unsafe {
            pg_sys::InitMaterializedSRF(self.0, 0);
            let result = (*self.0).resultinfo.cast::<pg_sys::ReturnSetInfo>();
            Rows { store: (*result).setResult, descriptor: (*result).setDesc }
        }
    }
}

pub struct Rows {
    store: *mut pg_sys::Tuplestorestate,
    descriptor: pg_sys::TupleDesc,
}

impl Rows {
    /// Adds a row to the result.
    ///
    /// # Safety
    /// The values have the types that the function's declaration gives its columns.
    pub unsafe fn push(&self, row: &[Nullable]) {
        // SAFETY: the descriptor is the result's.
        assert_eq!(row.len(), unsafe { (*self.descriptor).natts } as usize, "a row fits its declaration");
        let mut values: Vec<_> = row.iter().map(|value| value.unwrap_or(Datum::null())).collect();
        let mut nulls: Vec<_> = row.iter().map(Option::is_none).collect();
        // SAFETY: there is a value for each column.
        unsafe {
            pg_sys::tuplestore_putvalues(self.store, self.descriptor, values.as_mut_ptr(), nulls.as_mut_ptr())
        }
    }
}

/// Converts a Rust value to the SQL type that result columns are declared with.
pub trait Sql {
    fn sql(&self) -> Nullable;
}

macro_rules! sql {
    ($($type:ty: |$value:ident| $datum:expr;)*) => {
        $(impl Sql for $type {
            fn sql(&self) -> Nullable {
                let $value = self;
                Some($datum)
            }
        })*
    };
}

sql! {
    bool: |value| (*value).into();
    u32: |value| (*value as i32).into();
    u64: |value| i64::try_from(*value).unwrap_or(i64::MAX).into();
    i64: |value| (*value).into();
    Oid: |value| (*value).into();
    f64: |value| value.to_bits().into();
    &str: |value| crate::pg::text::text_datum(value);
    String: |value| crate::pg::text::text_datum(value);
    std::time::SystemTime: |value| {
        let since_1970 = value.duration_since(std::time::UNIX_EPOCH).unwrap_or_default();
        (since_1970.as_micros() as i64 - crate::pg::zone::EPOCH_SECONDS * 1_000_000).into()
    };
    serde_json::Value: |value| {
        // Its strings must be `representable` already.
        let text = crate::pg::text::c_string(&value.to_string());
        // SAFETY: `jsonb_in` takes one C string.
        unsafe { pgrx::direct_function_call_as_datum(pg_sys::jsonb_in, &[Some(text.as_ptr().into())]) }?
    };
}

impl<T: Sql> Sql for Option<T> {
    fn sql(&self) -> Nullable {
        self.as_ref()?.sql()
    }
}

/// A type whose vectors are SQL arrays.
pub trait Element: Sql {
    const TYPE: Oid;
}

impl Element for &str {
    const TYPE: Oid = pg_sys::TEXTOID;
}

impl Element for String {
    const TYPE: Oid = pg_sys::TEXTOID;
}

impl Element for u32 {
    const TYPE: Oid = pg_sys::INT4OID;
}

impl<T: Element> Sql for Vec<T> {
    fn sql(&self) -> Nullable {
        let mut elements: Vec<_> = self.iter().filter_map(Sql::sql).collect();
        // SAFETY: the elements are of that type.
        Some(unsafe { Storage::of(T::TYPE).array(&mut elements) })
    }
}

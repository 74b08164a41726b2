//! Memory contexts.

use pgrx::{PgMemoryContexts, pg_sys};

#[derive(Clone, Copy)]
pub struct Memory(pg_sys::MemoryContext);

impl Memory {
    /// # Safety
    /// The context outlives the wrapper.
    pub unsafe fn new(context: pg_sys::MemoryContext) -> Self {
        Self(context)
    }

    /// The context that lasts until the transaction commits or aborts.
    pub fn of_transaction() -> Self {
        // SAFETY: a backend has one thread.
        let context = unsafe { pg_sys::TopTransactionContext };
        assert!(!context.is_null(), "there is a transaction");
        Self(context)
    }

    pub fn raw(self) -> pg_sys::MemoryContext {
        self.0
    }

    /// A new context, which ends with the current one.
    pub fn child() -> Self {
        // SAFETY: the name is static, and the sizes are PostgreSQL's defaults.
        Self(unsafe {
            pg_sys::AllocSetContextCreateInternal(
                pg_sys::CurrentMemoryContext,
                c"opencl_ext".as_ptr(),
                pg_sys::ALLOCSET_DEFAULT_MINSIZE as usize,
                pg_sys::ALLOCSET_DEFAULT_INITSIZE as usize,
                pg_sys::ALLOCSET_DEFAULT_MAXSIZE as usize,
            )
        })
    }

    /// Runs `work` with this context current. After an error, whoever catches it sets the context.
    #[inline]
    pub fn within<T>(self, work: impl FnOnce() -> T) -> T {
        // SAFETY: a backend has one thread, and both contexts are alive.
        let outer = unsafe { std::ptr::replace(&raw mut pg_sys::CurrentMemoryContext, self.0) };
        let result = work();
        // SAFETY: as above.
        unsafe { pg_sys::CurrentMemoryContext = outer };
        result
    }

    /// Frees what has been allocated here.
    ///
    /// # Safety
    /// Nothing that was allocated in the context is used afterwards: no Datum, node, slot, function or child
    /// context. No lifetime can say that, because `palloc` allocates in whichever context is current.
    #[inline]
    pub unsafe fn reset(self) {
        // SAFETY: the context is alive.
        unsafe {
            if !(*self.0).isReset || !(*self.0).firstchild.is_null() {
                pg_sys::MemoryContextReset(self.0);
            }
        }
    }

    /// # Safety
    /// Nothing in the context, nor any copy of the wrapper, is used afterwards.
    pub unsafe fn delete(self) {
        // SAFETY: the caller's promise.
        unsafe { pg_sys::MemoryContextDelete(self.0) }
    }

    pub fn bytes(self) -> usize {
        // SAFETY: the context is alive.
        unsafe { pg_sys::MemoryContextMemAllocated(self.0, true) }
    }

    /// Keeps `value` until the context is reset or deleted, which also happens after an error.
    pub fn keep<T: 'static>(self, value: T) -> *mut T {
        PgMemoryContexts::For(self.0).leak_and_drop_on_delete(value)
    }
}

/// A zeroed node of the given tag, in the current context.
///
/// # Safety
/// `T` is the node struct of `tag`, or begins with it.
pub unsafe fn make_node<T>(tag: pg_sys::NodeTag) -> *mut T {
    // SAFETY: every node begins with its tag.
    unsafe {
        let node = pg_sys::palloc0(size_of::<T>());
        node.cast::<pg_sys::NodeTag>().write(tag);
        node.cast()
    }
}

/// A copy of `bytes`, suitably aligned for any type, in the current context.
pub fn copy_bytes(bytes: &[u8]) -> *mut u8 {
    // SAFETY: the allocation has room for the bytes.
    unsafe {
        let copy = pg_sys::palloc(bytes.len()).cast::<u8>();
        copy.copy_from_nonoverlapping(bytes.as_ptr(), bytes.len());
        copy
    }
}

/// A copy of a C struct in the current context.
pub fn copy_value<T: Copy>(value: T) -> *mut T {
    // SAFETY: the allocation has the struct's size, and the greatest alignment that C needs.
    unsafe {
        let copy = pg_sys::palloc(size_of::<T>()).cast::<T>();
        copy.write(value);
        copy
    }
}

/// A varlena with this content, in the current context.
#[inline]
pub fn varlena(content: &[u8]) -> pg_sys::Datum {
    let size = content.len() + pg_sys::VARHDRSZ;
    // SAFETY: the allocation has room for the header and the content.
    unsafe {
        let value = pg_sys::palloc(size).cast::<u8>();
        pgrx::set_varsize_4b(value.cast(), size as i32);
        value.add(pg_sys::VARHDRSZ).copy_from_nonoverlapping(content.as_ptr(), content.len());
        value.into()
    }
}

/// The content of a varlena, or at least its first `wanted` bytes. Detoasts into the current context.
///
/// # Safety
/// `datum` is a varlena, and it and the current context outlive `'a`.
#[inline(always)]
pub unsafe fn varlena_content<'a>(datum: pg_sys::Datum, wanted: Option<usize>) -> &'a [u8] {
    let mut value = datum.cast_mut_ptr::<pg_sys::varlena>();
    // SAFETY: the caller's promise; the first byte tells the forms apart.
    unsafe {
        let first = *value.cast::<u8>();
        let (external, compressed) = (first == 1, first & 3 == 2);
        if external || compressed {
            value = match wanted {
                Some(wanted) => pg_sys::detoast_attr_slice(value, 0, wanted as i32),
                None => pg_sys::detoast_attr(value),
            };
        }
        let (header, size) = match *value.cast::<u8>() {
            short if short & 1 == 1 => (1, usize::from(short >> 1)),
            _ => (4, (value.cast::<u32>().read_unaligned() >> 2) as usize),
        };
        std::slice::from_raw_parts(value.cast::<u8>().add(header), size - header)
    }
}

//! Work on a whole segment can be stopped part of the way.

use std::cell::Cell;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};

use opencl_ext_core::format::builder::{Builder, visit_rows};
use opencl_ext_core::format::tids::Tid;
use opencl_ext_core::interrupt;
use opencl_ext_core::value::{Class, Number, Value};

const ROWS: u32 = 50_000;

thread_local!(static CHECKS_LEFT: Cell<u32> = const { Cell::new(u32::MAX) });

/// Whether `work` comes to so many checks, and then ends.
fn stops_at<T>(check: u32, work: impl FnOnce() -> T) -> bool {
    interrupt::install(|| {
        CHECKS_LEFT.set(CHECKS_LEFT.get() - 1);
        if CHECKS_LEFT.get() == 0 {
            resume_unwind(Box::new(()));
        }
    });
    CHECKS_LEFT.set(check);
    let stopped = catch_unwind(AssertUnwindSafe(work)).is_err();
    stopped && CHECKS_LEFT.replace(u32::MAX) == 0
}

fn scattered(row: u32) -> u32 {
    row.wrapping_mul(0x9e37_79b9)
}

fn numbers(columns: usize, blocks: impl Iterator<Item = u32>) -> Builder {
    let mut builder = Builder::new(&vec![Class::Exact; columns], usize::MAX);
    for block in blocks {
        let value = Value::Number(Number::integer(block.into()));
        builder.push(Tid { block, offset: 1 }, std::iter::repeat(value)).unwrap();
    }
    builder
}

#[test]
fn in_each_column() {
    let mut builder = numbers(32, 0..10);
    assert!(stops_at(32, || builder.finish()));
}

#[test]
fn while_rows_are_sorted() {
    let mut builder = numbers(1, (0..ROWS).map(scattered));
    assert!(stops_at(100, || builder.finish()));
}

#[test]
fn while_a_dictionary_is_sorted() {
    let mut builder = Builder::new(&[Class::Opaque], usize::MAX);
    for block in 0..ROWS {
        builder.push(Tid { block, offset: 1 }, [Value::Bytes(&scattered(block).to_le_bytes())]).unwrap();
    }
    assert!(stops_at(100, || builder.finish()));
}

#[test]
fn while_rows_are_read_back() {
    let (image, mut rows) = (numbers(1, 0..ROWS).finish().unwrap(), 0);
    let count = |_, _: &[Value]| {
        rows += 1;
        Ok(())
    };
    assert!(stops_at(10, || visit_rows(&image.header, &image.bytes, None, count)));
    assert!((1..ROWS / 2).contains(&rows));
}

//! The kernels' source, with the constants that it shares with the core.

use std::fmt::{Debug, Write};

use opencl_ext_core::group_table::{MAX_PROBES, SKETCH_REGISTERS};
use opencl_ext_core::program::{
    HIGH_IS_MIXED, KEY_SHIFT, LIST_BUCKET_WORDS, LOW_IS_MIXED, MAX_KEY_WORDS, Op, Source, TEMPORARIES,
    ZERO_PASSES,
};
use opencl_ext_core::protocol::ALIGNMENT;
use opencl_ext_core::protocol::buffers::NOT_FOUND;
use opencl_ext_core::protocol::workspace::{HASH_FACTOR, MAX_JOIN_KEYS};
use opencl_ext_core::strings::{ANY_CHARACTER, ANY_RUN};

pub const KERNEL: &str = "scan";
const COMMON: &str = concat!(
    include_str!("../kernels/layout.cl"),
    include_str!("../kernels/warp.cl"),
    include_str!("../kernels/prefilter.cl"),
    include_str!("../kernels/maximum.cl"),
    include_str!("../kernels/float_sum.cl"),
    include_str!("../kernels/groups.cl"),
    include_str!("../kernels/hash.cl"),
    include_str!("../kernels/rows.cl"),
    include_str!("../kernels/gather.cl"),
    include_str!("../kernels/strings.cl"),
    include_str!("../kernels/join.cl")
);

/// What the kernel `number_entries` computes.
#[derive(Debug, Clone, Copy)]
pub enum Numbering {
    Bytes,
    Characters,
    Ids,
    Ranks,
}

impl Numbering {
    const ALL: [Self; 4] = [Self::Bytes, Self::Characters, Self::Ids, Self::Ranks];
}

pub fn source(for_cpu: bool) -> String {
    let mut source = format!(
        "#define TEMPORARIES {TEMPORARIES}\n#define MAX_KEY_WORDS {MAX_KEY_WORDS}\n\
             #define LOW_IS_MIXED {LOW_IS_MIXED}\n#define HIGH_IS_MIXED {HIGH_IS_MIXED}\n\
             #define KEY_SHIFT {KEY_SHIFT}\n#define MAX_PROBES {MAX_PROBES}\n\
             #define SKETCH_REGISTERS {SKETCH_REGISTERS}\n#define NOT_FOUND {NOT_FOUND}u\n\
             #define ANY_CHARACTER {ANY_CHARACTER}\n#define ANY_RUN {ANY_RUN}\n\
             #define ALIGNMENT {ALIGNMENT}\n#define ZERO_PASSES {ZERO_PASSES}\n\
             #define LIST_BUCKET_WORDS {LIST_BUCKET_WORDS}\n\
             #define MAX_JOIN_KEYS {MAX_JOIN_KEYS}\n#define HASH_FACTOR {HASH_FACTOR}ul\n"
    );
    define_all(&mut source, "FORM", &Numbering::ALL);
    define_all(&mut source, "OP", Op::ALL);
    define_all(&mut source, "SOURCE", Source::ALL);
    let scan =
        if for_cpu { include_str!("../kernels/scan_cpu.cl") } else { include_str!("../kernels/scan_gpu.cl") };
    source + COMMON + scan
}

/// Defines `OP_RANGE_OR` for `Op::RangeOr`, and so on.
fn define_all(source: &mut String, prefix: &str, variants: &[impl Debug]) {
    for (number, variant) in variants.iter().enumerate() {
        let mut name = String::from(prefix);
        for letter in format!("{variant:?}").chars() {
            name.extend(letter.is_uppercase().then_some('_'));
            name.push(letter.to_ascii_uppercase());
        }
        writeln!(source, "#define {name} {number}").expect("a string takes any text");
    }
}

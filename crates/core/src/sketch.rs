//! A column's codes in fewer bits, for a device that cannot or need not hold them whole.
//!
//! A code's *bucket* rises with the code. Its top bits name one of up to 1,024 intervals that hold
//! equally many rows, so that neither an outlier nor a heavy tail crowds the rest together; its low
//! bits divide that interval evenly. Buckets are laid out as *planes*: a bitmap for each bit, the
//! most significant first. A sketch follows from the codes alone, and is not stored.

use crate::bitmap::Bitmap;

const MAX_INTERVAL_BITS: u8 = 10;
const SAMPLES: usize = 1 << 14;

/// Bits that a code needs.
pub fn bits_for(last_code: u64) -> u8 {
    last_code.max(1).ilog2() as u8 + 1
}

pub fn plane_bytes(rows: u32, bits: u8) -> u32 {
    Bitmap::byte_len(rows) as u32 * u32::from(bits)
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Sketch {
    bits: u8,
    low_bits: u8,
    /// The first code of each interval.
    starts: Vec<u64>,
    last: u64,
}

/// A range of codes as one of buckets, and whether each end also holds codes outside the range.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Buckets {
    pub low: u64,
    pub high: u64,
    pub low_is_mixed: bool,
    pub high_is_mixed: bool,
}

#[inline]
pub fn code_at(codes: &[u8], width: usize, row: usize) -> u64 {
    match width {
        1 => codes[row].into(),
        2 => u16::from_le_bytes(codes.as_chunks().0[row]).into(),
        4 => u32::from_le_bytes(codes.as_chunks().0[row]).into(),
        _ => u64::from_le_bytes(codes.as_chunks().0[row]),
    }
}

impl Sketch {
    /// The sketch in which each code is its own bucket.
    pub fn lossless(last: u64) -> Self {
        Self { bits: bits_for(last), low_bits: bits_for(last), starts: vec![0], last }
    }

    /// `codes` are `width` bytes each, and at most `last`.
    pub fn new(codes: &[u8], width: u8, last: u64, bits: u8) -> Self {
        let (width, interval_bits) = (usize::from(width), bits.min(MAX_INTERVAL_BITS));
        let rows = codes.len() / width;
        // Steps of the golden ratio spread evenly, and fall in with no period of the data.
        let scattered = |n: u64| ((n.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 32) * rows as u64) >> 32;
        let picks =
            (0..rows.min(SAMPLES)).map(|n| if rows <= SAMPLES { n } else { scattered(n as u64) as usize });
        let mut sample: Vec<u64> = picks.map(|row| code_at(codes, width, row)).collect();
        sample.sort_unstable();
        let mut starts = vec![0u64];
        for interval in 1..1usize << interval_bits {
            // A value that fills several intervals thereby gets one of its own.
            let start = sample[(interval * sample.len()) >> interval_bits]
                .max(starts[interval - 1].saturating_add(1));
            if starts[interval - 1] == last || start > last {
                break;
            }
            starts.push(start);
        }
        Self { bits, low_bits: bits - interval_bits, starts, last }
    }

    pub fn memory(&self) -> usize {
        size_of_val(&self.starts[..])
    }

    #[inline]
    pub fn bucket(&self, code: u64) -> u64 {
        let code = code.min(self.last);
        let interval = self.starts.partition_point(|&start| start <= code) - 1;
        let (start, end) =
            (self.starts[interval], self.starts.get(interval + 1).map_or(self.last, |next| next - 1));
        let dropped = (u64::BITS - (end - start).leading_zeros()).saturating_sub(self.low_bits.into());
        (interval as u64).unbounded_shl(self.low_bits.into()) | (code - start).unbounded_shr(dropped)
    }

    pub fn buckets(&self, low: u64, high: u64) -> Buckets {
        let (first, last) = (self.bucket(low), self.bucket(high));
        Buckets {
            low: first,
            high: last,
            low_is_mixed: low > 0 && self.bucket(low - 1) == first,
            high_is_mixed: high < self.last && self.bucket(high + 1) == last,
        }
    }

    /// Writes the buckets of `codes` as planes.
    pub fn write_planes(&self, codes: &[u8], width: u8, planes: &mut [u8]) {
        let (width, bits) = (usize::from(width), usize::from(self.bits));
        let stride = planes.len() / bits;
        planes.fill(0);
        for (byte, eight) in codes.chunks(8 * width).enumerate() {
            let mut buckets = [0; 8];
            (0..eight.len() / width).for_each(|row| buckets[row] = self.bucket(code_at(eight, width, row)));
            for first in (0..bits).step_by(8) {
                let bytes = u64::from_le_bytes(buckets.map(|bucket| (bucket >> first) as u8));
                for bit in first..bits.min(first + 8) {
                    // The product gathers one bit of each byte in its top byte.
                    let gathered =
                        (bytes >> (bit - first) & 0x0101_0101_0101_0101).wrapping_mul(0x0102_0408_1020_4080);
                    planes[(bits - 1 - bit) * stride + byte] = (gathered >> 56) as u8;
                }
            }
        }
    }
}

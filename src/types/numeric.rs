//! PostgreSQL's stored form of `numeric`, which pg_upgrade keeps the same in every version: a header
//! with sign, display scale and weight, then digits of base 10,000, of which the first counts
//! 10,000 to the power of the weight.

use opencl_ext_core::value::{MAX_SCALE, Number, power_of_ten};
use pgrx::pg_sys::Datum;

use crate::pg::memory::varlena;

const BASE: u16 = 10_000;
const SHORT: u16 = 0x8000;
const NEGATIVE: u16 = 0x4000;
const SHORT_NEGATIVE: u16 = 0x2000;

/// `None` for NaN, the infinities, and numbers with too many digits.
#[inline(always)]
pub fn decode(content: &[u8]) -> Option<Number> {
    let mut words = content.as_chunks().0.iter().map(|&word| u16::from_le_bytes(word));
    let header = words.next()?;
    let (negative, display, weight) = match header & (SHORT | NEGATIVE) {
        SHORT => (header & SHORT_NEGATIVE != 0, header >> 7 & 0x3f, ((header << 9) as i16) >> 9),
        sign @ (0 | NEGATIVE) => (sign == NEGATIVE, header & 0x3fff, words.next()? as i16),
        _ => return None,
    };
    let display = u8::try_from(display).ok().filter(|&display| display <= MAX_SCALE)?;
    // The digits spell an integer that is the value times ten to this power.
    let natural = 4 * (words.len() as i32 - 1 - i32::from(weight));
    // Most numbers are short, and have their last digit at most three places beyond the display scale.
    if words.len() <= 4 {
        let digits = words.clone().fold(0, |sum, digit| sum * u64::from(BASE) + u64::from(digit));
        let key = match natural - i32::from(display) {
            0 => Some(digits),
            1 => Some(digits / 10),
            2 => Some(digits / 100),
            3 => Some(digits / 1000),
            -1 => Some(digits * 10),
            -2 => Some(digits * 100),
            _ => None,
        };
        if let Some(key) = key.map(|key| key as i64) {
            return Some(Number { key: if negative { -key } else { key }, scale: display, display });
        }
    }
    decode_long(words, negative, natural, display)
}

fn decode_long(
    words: impl ExactSizeIterator<Item = u16>,
    negative: bool,
    natural: i32,
    display: u8,
) -> Option<Number> {
    if words.len() > 6 {
        return None;
    }
    let magnitude = words.fold(0i128, |sum, digit| sum * i128::from(BASE) + i128::from(digit));
    let digits = if negative { -magnitude } else { magnitude };
    let at = |scale: u8| {
        let factor = power_of_ten(u8::try_from(natural.abs_diff(scale.into())).ok()?)?;
        let key = match i64::try_from(digits) {
            Ok(digits) if i32::from(scale) >= natural => digits.checked_mul(factor)?,
            Ok(digits) => (digits % factor == 0).then(|| digits / factor)?,
            Err(_) if i32::from(scale) >= natural || digits % i128::from(factor) != 0 => return None,
            Err(_) => i64::try_from(digits / i128::from(factor)).ok()?,
        };
        Some(Number { key, scale, display })
    };
    if magnitude == 0 {
        return Some(Number { key: 0, scale: display, display });
    }
    // A quotient can have many zeros after its digits; without them it may still fit.
    at(display).or_else(|| (natural - 3..=natural).find_map(|scale| at(scale.clamp(0, display.into()) as u8)))
}

/// The numeric `key` over ten to `scale`, shown with `display` decimals, in the current context.
pub fn datum(key: i128, scale: u8, display: u16) -> Datum {
    // The digits are written from the right: two header words and up to 11 digits.
    let (mut words, mut start) = ([0u16; 13], 13);
    let mut rest = key.unsigned_abs();
    let mut take = |divisor: u16| match u64::try_from(rest) {
        Ok(small) => {
            rest = (small / u64::from(divisor)).into();
            (small % u64::from(divisor)) as u16
        }
        Err(_) => {
            let remainder = rest % u128::from(divisor);
            rest /= u128::from(divisor);
            remainder as u16
        }
    };
    let padding = 10u16.pow((4 - u32::from(scale) % 4) % 4);
    let mut digit = take(BASE / padding) * padding;
    for _ in 0..key.unsigned_abs().checked_ilog10().map_or(0, |log| (log + padding.ilog10()) / 4 + 1) {
        start -= 1;
        words[start] = digit;
        digit = take(BASE);
    }
    let weight = if key == 0 { 0 } else { (12 - start) as i16 - i16::from(scale.div_ceil(4)) };
    let end = start + words[start..].iter().rposition(|&digit| digit != 0).map_or(0, |last| last + 1);
    if display <= 0x3f && (-64..64).contains(&weight) {
        start -= 1;
        words[start] = SHORT | if key < 0 { SHORT_NEGATIVE } else { 0 } | display << 7 | weight as u16 & 0x7f;
    } else {
        start -= 2;
        words[start..start + 2]
            .copy_from_slice(&[if key < 0 { NEGATIVE } else { 0 } | display & 0x3fff, weight as u16]);
    }
    varlena(bytemuck::cast_slice(&words[start..end]))
}

#[cfg(any(test, feature = "pg_test"))]
#[pgrx::pg_schema]
mod tests {
    use pgrx::prelude::*;

    use crate::pg::memory::varlena_content;

    fn stored(text: &str) -> Vec<u8> {
        let datum = text.parse::<AnyNumeric>().unwrap().into_datum().unwrap();
        // SAFETY: a numeric is a varlena.
        unsafe { varlena_content(datum, None) }.to_vec()
    }

    #[pg_test]
    fn numerics_come_back_byte_for_byte() {
        let samples =
            ["0", "0.000", "1", "-1.50", "10000", "0.00001", "-9223372036854775808", "9223372036854775807"];
        for text in
            samples.into_iter().chain(["1234.50000000000000000000", "1e-40", "0.12345678901234567890"])
        {
            let number = super::decode(&stored(text)).unwrap_or_else(|| panic!("{text} has a key"));
            let datum = super::datum(number.key.into(), number.scale, number.display.into());
            // SAFETY: a numeric is a varlena.
            assert_eq!(unsafe { varlena_content(datum, None) }, stored(text), "{text}");
        }
    }

    #[pg_test]
    fn wide_sums_are_written_as_postgresql_writes_them() {
        for (key, scale, display, text) in [
            (i128::MAX, 0, 0, "170141183460469231731687303715884105727"),
            (i128::MIN, 3, 3, "-170141183460469231731687303715884105.728"),
            (1500, 3, 1, "1.5"),
            (7, 70, 70, "7e-70"),
        ] {
            assert_eq!(
                // SAFETY: a numeric is a varlena.
                unsafe { varlena_content(super::datum(key, scale, display), None) },
                stored(text),
                "{text}"
            );
        }
    }

    #[pg_test]
    fn numbers_without_a_key_are_refused() {
        for text in [
            "NaN",
            "Infinity",
            "-Infinity",
            "9223372036854775808",
            "1e30",
            "1e-64",
            "0.12345678901234567890123",
        ] {
            assert_eq!(super::decode(&stored(text)), None, "{text}");
        }
    }
}

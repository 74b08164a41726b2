//! A query's text without its constants, which names the query where PostgreSQL has computed no `queryid`.

use crate::pg::compat::has_old_strings;

/// Replaces each number and string by `?`, and each comment or run of white space by one space.
pub fn without_constants(mut text: &[u8]) -> Vec<u8> {
    let mut shape = Vec::with_capacity(text.len());
    while !text.is_empty() {
        let (length, replacement) = token(text);
        match replacement {
            Some(b' ') if shape.last().is_none_or(|&last| last == b' ') => {}
            Some(byte) => shape.push(byte),
            None => shape.extend(&text[..length]),
        }
        text = &text[length..];
    }
    shape
}

fn is_in_word(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || matches!(byte, b'_' | b'$' | 0x80..)
}

/// The length of the first token, and what stands for it unless it stays.
fn token(text: &[u8]) -> (usize, Option<u8>) {
    let run = |from: usize, within: fn(u8) -> bool| {
        from + text[from..].iter().take_while(|&&byte| within(byte)).count()
    };
    let until = |from: usize, end: &[u8]| {
        let found = text[from..].windows(end.len()).position(|window| window == end);
        found.map_or(text.len(), |at| from + at + end.len())
    };
    match text {
        [b'-', b'-', ..] => (until(2, b"\n"), Some(b' ')),
        [b'/', b'*', ..] => (comment(text), Some(b' ')),
        [b'"', ..] => (until(1, b"\""), None),
        [b'\'', ..] => (string(text, 1, has_old_strings()), Some(b'?')),
        [b'e' | b'E', b'\'', ..] => (string(text, 2, true), Some(b'?')),
        [b'0'..=b'9', ..] => (run(1, |byte| byte == b'.' || is_in_word(byte)), Some(b'?')),
        [b'$', b'0'..=b'9', ..] => (run(1, is_in_word), None),
        [b'$', ..] => {
            let tag = until(1, b"$");
            (until(tag, &text[..tag]), Some(b'?'))
        }
        [first, ..] if first.is_ascii_whitespace() => (1, Some(b' ')),
        [first, ..] if is_in_word(*first) => (run(1, is_in_word), None),
        _ => (1, None),
    }
}

/// Where a string ends whose content starts at `at`.
fn string(text: &[u8], mut at: usize, has_escapes: bool) -> usize {
    loop {
        match &text[at..] {
            [] => return at,
            [b'\\', _, ..] if has_escapes => at += 2,
            [b'\'', rest @ ..] => match rest.trim_ascii_start() {
                // It goes on after a doubled quote, or on another line.
                [b'\'', content @ ..] => at = text.len() - content.len(),
                _ => return at + 1,
            },
            _ => at += 1,
        }
    }
}

/// The length of a block comment, which may hold others.
fn comment(text: &[u8]) -> usize {
    let (mut at, mut depth) = (2, 1);
    while depth > 0 {
        match &text[at..] {
            [] => break,
            [b'/', b'*', ..] => (at, depth) = (at + 2, depth + 1),
            [b'*', b'/', ..] => (at, depth) = (at + 2, depth - 1),
            _ => at += 1,
        }
    }
    at
}

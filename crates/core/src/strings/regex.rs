//! Finds the literals that every match of one of PostgreSQL's regular expressions must contain.

use super::pattern::{Case, MAX_TOKENS, Pattern};

impl Pattern {
    /// A pattern that matches at least what a valid expression does. It takes only the literals outside
    /// parentheses, and is `None` for any syntax that could change their meaning.
    pub fn within_regex(mut text: &[u8], case: Case) -> Option<Self> {
        if text.starts_with(b"***") || (text.starts_with(b"(?") && !text.starts_with(b"(?:")) {
            return None;
        }
        let (mut pattern, mut depth) = (Self::new(case), 0u32);
        pattern.widen();
        while let Some(&byte) = text.split_off_first() {
            let literal = match byte {
                b'|' if depth == 0 => return None,
                // A quantifier after a comment belongs to what is before it.
                b'(' if text.starts_with(b"?#") => return None,
                b'(' | b')' => {
                    depth = if byte == b'(' { depth + 1 } else { depth.checked_sub(1)? };
                    None
                }
                b'[' => bracket(&mut text).map(|_| None)?,
                b'{' => skip_bound(&mut text).map(|()| None)?,
                b'\\' => match *text.split_off_first()? {
                    escaped if escaped.is_ascii_punctuation() || escaped == b' ' => Some(escaped),
                    escaped if b"dDsSwWAZmMyY".contains(&escaped) => None,
                    _ => return None,
                },
                b'.' | b'^' | b'$' | b'*' | b'+' | b'?' | b'|' => None,
                // A quantifier would apply to all bytes of a longer character.
                _ => Some(byte).filter(u8::is_ascii),
            };
            let is_needed = depth == 0 && !text.first().is_some_and(|next| b"*?{".contains(next));
            match literal.filter(|_| is_needed && pattern.tokens.len() < MAX_TOKENS - 1) {
                Some(byte) => pattern.push_byte(byte),
                None => pattern.widen(),
            }
        }
        pattern.widen();
        Some(pattern)
    }
}

/// Takes the rest of a bracket expression that has no escape, class or collating element. Gives its members, and whether it
/// is negated.
pub(super) fn bracket<'a>(text: &mut &'a [u8]) -> Option<(&'a [u8], bool)> {
    let (is_negated, members) = (text.starts_with(b"^"), text.strip_prefix(b"^").unwrap_or(text));
    let end = 1 + members.get(1..)?.iter().position(|&byte| byte == b']')?;
    *text = &members[end + 1..];
    members[..end].iter().all(|byte| !b"[\\".contains(byte)).then_some((&members[..end], is_negated))
}

pub(super) fn skip_bound(text: &mut &[u8]) -> Option<()> {
    let end = text.iter().position(|&byte| !byte.is_ascii_digit() && byte != b',')?;
    let is_bound = text[0].is_ascii_digit() && text[end] == b'}';
    *text = &text[end + 1..];
    is_bound.then_some(())
}

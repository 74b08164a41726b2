//! The leading fields of a delimited string, such as the scheme and the host of a URL.
//!
//! In a sorted dictionary, the entries that have the same leading fields form a *run*. An expression that reads no further
//! needs one evaluation for each run.

use serde::{Deserialize, Serialize};

/// The bytes up to and with the `count`-th `delimiter`, or the whole string if it has fewer.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct LeadingFields {
    pub delimiter: u8,
    pub count: u32,
}

/// One step of a regular expression, without its quantifier.
enum Atom<'a> {
    Literal(u8),
    /// The text between the brackets, and whether it is negated.
    Bracket(&'a [u8], bool),
    /// `\d` or `\w`.
    Word,
    /// A parenthesis or a bar.
    Structure,
}

impl LeadingFields {
    pub fn of(self, string: &[u8]) -> &[u8] {
        let mut delimiters = (0..string.len()).filter(|&at| string[at] == self.delimiter);
        delimiters.nth(self.count as usize - 1).map_or(string, |last| &string[..=last])
    }

    /// The fields within which every match of a regular expression lies. The expression starts with `^`, and the delimiter is
    /// a punctuation mark that it matches only a fixed number of times. `None` for any syntax beyond literals, simple
    /// brackets, groups and greedy quantifiers.
    pub fn matched_by(expression: &[u8]) -> Option<Self> {
        let atoms = atoms(expression.strip_prefix(b"^").filter(|_| expression.is_ascii())?)?;
        let named = atoms.iter().flat_map(|(atom, _)| match atom {
            Atom::Literal(byte) => std::slice::from_ref(byte),
            Atom::Bracket(members, true) => members,
            _ => &[],
        });
        let fields = |&delimiter: &u8| {
            let is_delimiter = |(atom, is_once): &(Atom, bool)| {
                *is_once && matches!(atom, Atom::Literal(byte) if *byte == delimiter)
            };
            let is_sound = atoms.iter().all(|step| is_delimiter(step) || !step.0.may_match(delimiter));
            let count = atoms.iter().filter(|step| is_delimiter(step)).count()
                + usize::from(!is_delimiter(atoms.last()?));
            is_sound.then_some(Self { delimiter, count: count as u32 })
        };
        let mut tried = [false; 128];
        let is_new = |&&byte: &&u8| !std::mem::replace(&mut tried[usize::from(byte)], true);
        named
            .filter(|&&byte| byte == b' ' || (byte.is_ascii_punctuation() && byte != b'_'))
            .filter(is_new)
            .find_map(fields)
    }
}

impl Atom<'_> {
    /// The byte is a space, or punctuation other than the underscore.
    fn may_match(&self, byte: u8) -> bool {
        match *self {
            Self::Literal(literal) => literal == byte,
            Self::Bracket(members, is_negated) => has_member(members, byte) != is_negated,
            Self::Word | Self::Structure => false,
        }
    }
}

fn has_member(mut members: &[u8], byte: u8) -> bool {
    loop {
        members = match members {
            [low, b'-', high, ..] if (*low..=*high).contains(&byte) => return true,
            [_, b'-', _, rest @ ..] => rest,
            [single, ..] if *single == byte => return true,
            [_, rest @ ..] => rest,
            [] => return false,
        }
    }
}

/// Each atom, and whether every match takes it exactly once.
fn atoms(mut text: &[u8]) -> Option<Vec<(Atom<'_>, bool)>> {
    let (mut atoms, mut depth) = (Vec::new(), 0u32);
    while let Some(&byte) = text.split_off_first() {
        let atom = match byte {
            b'(' => {
                (text, depth) = (text.strip_prefix(b"?:").unwrap_or(text), depth + 1);
                (text.first() != Some(&b'?')).then_some(Atom::Structure)?
            }
            b')' => {
                depth = depth.checked_sub(1)?;
                Atom::Structure
            }
            b'|' if depth > 0 => Atom::Structure,
            b'[' => super::regex::bracket(&mut text)
                .map(|(members, is_negated)| Atom::Bracket(members, is_negated))?,
            b'\\' => match *text.split_off_first()? {
                b'd' | b'w' => Atom::Word,
                escaped => escaped.is_ascii_punctuation().then_some(Atom::Literal(escaped))?,
            },
            // A quantifier here follows another, and so makes that one lazy.
            b'|' | b'.' | b'^' | b'$' | b'*' | b'+' | b'?' | b'{' => return None,
            literal => Atom::Literal(literal),
        };
        let quantifier = text.first().copied().filter(|next| b"*+?{".contains(next));
        text = &text[usize::from(quantifier.is_some())..];
        if quantifier == Some(b'{') {
            super::regex::skip_bound(&mut text)?;
        }
        atoms.push((atom, depth == 0 && quantifier.is_none()));
    }
    (depth == 0).then_some(atoms)
}

#[cfg(test)]
mod tests {
    use super::LeadingFields;

    #[test]
    fn only_a_fixed_number_of_delimiters_bounds_a_match() {
        let fields = |text: &str| {
            LeadingFields::matched_by(text.as_bytes()).map(|found| (found.delimiter as char, found.count))
        };
        assert_eq!(fields(r"^https?://(?:www\.)?([^/]+)/"), Some(('/', 3)));
        assert_eq!(fields(r"^(\w+)://([a-z.]{1,20})"), Some((':', 2)));
        assert_eq!(fields("^([^ ]*) "), Some((' ', 1)));
        for unbounded in [
            "a/", "^a/?", "^(a/)", "^a/|b", "^./", "^[^a]/", "^[+-9]/", "^a+?/", "^(?=a)/", r"^\S/",
            r"^(a)\1/", "^é/", "^a/$", "^",
        ] {
            assert_eq!(fields(unbounded), None, "{unbounded}");
        }
    }
}

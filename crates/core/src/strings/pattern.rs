//! Patterns of LIKE, as the device matches them: byte by byte.
//!
//! Where that would not be exact, the pattern is widened, so that it still matches all that PostgreSQL's does.

use serde::{Deserialize, Serialize};

/// A token is a byte, or one of these.
pub const ANY_BYTE: u16 = 256;
/// One character of UTF-8.
pub const ANY_CHARACTER: u16 = 257;
pub const ANY_RUN: u16 = 258;
pub const MAX_TOKENS: usize = 256;
pub const MAX_PATTERNS: usize = 64;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Encoding {
    SingleByte,
    Utf8,
    /// In every such encoding that a server can have, a byte below 128 is a character of its own. Other bytes
    /// can be any part of a character.
    OtherMultibyte,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Case {
    Sensitive,
    /// Only the letters of ASCII have two cases.
    Ascii,
    /// A locale decides. Beyond ASCII it may do anything, and some give I, K and S a partner there.
    Locale,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Pattern {
    /// After [`ANY_RUN`] there comes a byte, or nothing. Unless case counts, letters are in lower case.
    pub tokens: Vec<u16>,
    /// Whether it has not been widened.
    pub exact: bool,
    case: Case,
}

/// Patterns of which any, or all, must match.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Patterns {
    pub tokens: Vec<Vec<u16>>,
    pub all: bool,
    /// Whether the letters of ASCII in the text count as in lower case.
    pub folds: bool,
}

impl Patterns {
    /// How often at most the matching reads one byte of a text. After a run, an attempt starts at each occurrence of
    /// the next token, so attempts overlap only where that token, or one for any character, comes again.
    pub fn rereads(&self) -> u64 {
        let overlap =
            |piece: &[u16]| piece.iter().filter(|&&token| token == piece[0] || token >= ANY_BYTE).count();
        let of_pattern =
            |tokens: &Vec<u16>| tokens.split(|&token| token == ANY_RUN).skip(1).map(overlap).max();
        self.tokens.iter().map(|tokens| of_pattern(tokens).unwrap_or(1).max(1) as u64).sum()
    }
}

impl Pattern {
    pub(super) fn new(case: Case) -> Self {
        Self { tokens: Vec::new(), exact: true, case }
    }

    /// `None` if it ends with a backslash, which is an error in PostgreSQL.
    pub fn like(mut text: &[u8], encoding: Encoding, case: Case) -> Option<Self> {
        let mut pattern = Self::new(case);
        while let Some(&byte) = text.split_off_first() {
            match (byte, encoding) {
                (b'%', _) => pattern.push(ANY_RUN),
                (b'_', _) if case == Case::Locale => pattern.widen(),
                (b'_', Encoding::SingleByte) => pattern.push(ANY_BYTE),
                (b'_', Encoding::Utf8) => pattern.push(ANY_CHARACTER),
                (b'_', Encoding::OtherMultibyte) => pattern.widen(),
                _ => {
                    let byte = if byte == b'\\' { *text.split_off_first()? } else { byte };
                    // After a run, the bytes of a character could match across two others.
                    pattern.exact &= byte.is_ascii()
                        || encoding != Encoding::OtherMultibyte
                        || !pattern.tokens.contains(&ANY_RUN);
                    pattern.push_byte(byte);
                }
            }
            if pattern.tokens.len() == MAX_TOKENS - 1 && !text.is_empty() {
                // What is left out may end with a lone backslash.
                let escapes = text.iter().rev().take_while(|&&byte| byte == b'\\').count();
                pattern.widen();
                return (escapes % 2 == 0).then_some(pattern);
            }
        }
        Some(pattern)
    }

    fn push(&mut self, token: u16) {
        match (self.tokens.last(), token) {
            (Some(&ANY_RUN), ANY_RUN) => {}
            (Some(&ANY_RUN), ANY_BYTE | ANY_CHARACTER) => self.tokens.insert(self.tokens.len() - 1, token),
            _ => self.tokens.push(token),
        }
    }

    pub(super) fn push_byte(&mut self, byte: u8) {
        let lower = byte.to_ascii_lowercase();
        match self.case {
            Case::Sensitive => self.push(byte.into()),
            Case::Locale if !byte.is_ascii() || b"iks".contains(&lower) => self.widen(),
            Case::Ascii => self.push(lower.into()),
            Case::Locale => {
                self.exact = false;
                self.push(lower.into());
            }
        }
    }

    /// Lets anything stand here.
    pub(super) fn widen(&mut self) {
        self.exact = false;
        self.push(ANY_RUN);
    }

    /// If the pattern is a case-sensitive literal, perhaps followed by `%`, returns the literal and whether `%`
    /// follows.
    pub fn as_prefix(&self) -> Option<(Vec<u8>, bool)> {
        let head = self.tokens.strip_suffix(&[ANY_RUN]);
        let bytes = head.unwrap_or(&self.tokens).iter().map(|&token| u8::try_from(token).ok());
        Some((bytes.collect::<Option<_>>().filter(|_| self.case == Case::Sensitive)?, head.is_some()))
    }
}

//! A pattern's tokens match what LIKE does, or more where they say so; a regular expression's match at least as much.

use opencl_ext_core::strings::{ANY_BYTE, ANY_CHARACTER, ANY_RUN, Case, Encoding, MAX_TOKENS, Pattern};
use proptest::prelude::*;
use proptest::sample::select;

fn like(pattern: &[char], text: &[char]) -> bool {
    match (pattern, text) {
        ([], _) => text.is_empty(),
        (['%', rest @ ..], _) => (0..=text.len()).any(|skipped| like(rest, &text[skipped..])),
        (_, []) => false,
        (['_', rest @ ..], [_, text @ ..]) => like(rest, text),
        (['\\', wanted, rest @ ..] | [wanted, rest @ ..], [first, text @ ..]) => {
            wanted == first && like(rest, text)
        }
    }
}

fn matches(tokens: &[u16], text: &[u8]) -> bool {
    match (tokens, text) {
        ([], _) => text.is_empty(),
        ([ANY_RUN, rest @ ..], _) => (0..=text.len()).any(|skipped| matches(rest, &text[skipped..])),
        (_, []) => false,
        ([ANY_BYTE, rest @ ..], [_, text @ ..]) => matches(rest, text),
        ([ANY_CHARACTER, rest @ ..], [_, text @ ..]) => {
            matches(rest, &text[text.iter().take_while(|&&byte| byte & 0xc0 == 0x80).count()..])
        }
        ([wanted, rest @ ..], [first, text @ ..]) => *wanted == u16::from(*first) && matches(rest, text),
    }
}

fn joined(parts: &'static [&'static str]) -> impl Strategy<Value = String> {
    proptest::collection::vec(select(parts), 0..6).prop_map(|parts| parts.concat())
}

/// The tokens of a regular expression, with `%` for a run.
fn literals(expression: &str) -> Option<String> {
    let tokens = Pattern::within_regex(expression.as_bytes(), Case::Sensitive)?.tokens;
    Some(tokens.into_iter().map(|token| u8::try_from(token).map_or('%', char::from)).collect())
}

proptest! {
    #![proptest_config(ProptestConfig::with_cases(20_000))]

    #[test]
    fn tokens_match_as_like_does(
        pattern in joined(&["%", "%", "_", "a", "é", "天", "\\%", "\\\\"]),
        text in joined(&["a", "é", "è", "天", "%", "\\"]),
        encoding in select(&[Encoding::Utf8, Encoding::OtherMultibyte][..]),
    ) {
        let parsed = Pattern::like(pattern.as_bytes(), encoding, Case::Sensitive).unwrap();
        let wanted = like(&pattern.chars().collect::<Vec<_>>(), &text.chars().collect::<Vec<_>>());
        let got = matches(&parsed.tokens, text.as_bytes());
        prop_assert!(got == wanted || (got && !parsed.exact));
        prop_assert!(parsed.exact || encoding != Encoding::Utf8);
    }
}

#[test]
fn a_long_pattern_is_cut_short_unless_it_is_invalid() {
    let parse =
        |end: &str| Pattern::like(("a".repeat(300) + end).as_bytes(), Encoding::Utf8, Case::Sensitive);
    let cut = parse("\\\\").unwrap();
    assert_eq!((cut.tokens.len(), cut.tokens.last(), cut.exact), (MAX_TOKENS, Some(&ANY_RUN), false));
    assert_eq!(parse("\\"), None);
}

#[test]
fn a_regular_expression_keeps_the_literals_that_must_occur() {
    for (expression, wanted) in [
        (r"^https?://(?:www\.)?([^/]+)/news\.html$", "%http%://%/news.html%"),
        ("ab*cd{0,2}e+f", "%a%c%e%f%"),
        (r"(a|b)c\dé?x", "%c%x%"),
        ("[]a]b[^]]c", "%b%c%"),
    ] {
        assert_eq!(literals(expression).as_deref(), Some(wanted), "{expression}");
    }
    for expression in ["a|b", "(?i)a", "***=a", "a(?#note)*", r"(a)\1", r"\x41", "[[:alpha:]]", "a{,}", "a)"]
    {
        assert_eq!(literals(expression), None, "{expression}");
    }
}

//! Recognises the expressions that cut times into buckets of one length. Those need no search for their ends.

use serde::{Deserialize, Serialize};

use super::operators::{literal, type_of};
use crate::pg::fmgr::function::function_name;
use crate::pg::nodes::node::{Kind, Node};
use crate::types::Type;

pub const SECOND: i64 = 1_000_000;

/// Between two clock changes, a bucket starts wherever the local time is a multiple of `microseconds`.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub struct Buckets {
    pub microseconds: i64,
    /// After so many buckets the results repeat. Without it, the result is the start of the bucket.
    pub cycle: Option<u8>,
}

impl Buckets {
    /// The time is the first column that `expression` reads.
    pub fn of(expression: Node) -> Option<Self> {
        let Kind::Call { function, arguments } = expression.kind() else { return None };
        let &[unit, time] = &arguments[..] else { return None };
        let (Kind::Var { attribute: 1, .. }, Type::Timestamp | Type::TimestampTz) =
            (time.kind(), type_of(time)?)
        else {
            return None;
        };
        let (seconds, cycle) =
            match (function_name(function).as_str(), &literal(unit)?.to_ascii_lowercase()[..]) {
                ("date_trunc", b"second") => (1, None),
                ("date_trunc", b"minute") => (60, None),
                ("date_trunc", b"hour") => (3600, None),
                ("extract" | "date_part", b"minute") => (60, Some(60)),
                ("extract" | "date_part", b"hour") => (3600, Some(24)),
                _ => return None,
            };
        Some(Self { microseconds: seconds * SECOND, cycle })
    }
}

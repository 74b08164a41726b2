//! The requests that a backend sends to a follower, and the records that the follower posts on its board.

use std::time::{Duration, SystemTime};

use serde::{Deserialize, Serialize};

use super::board::Post;
use super::writers::{Author, Blocks, Changed, Running};
use crate::Id;
use crate::format::directory::{TailPage, TailPosition};
use crate::format::span::Span;
use crate::value::Class;

/// The tablespace, the database and the number of a relation's file, as the WAL names it.
pub type Locator = [u32; 3];

/// An index and its table. Whatever rewrites either gives it another file.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Subject {
    pub index: u32,
    pub index_file: Locator,
    pub table: u32,
    pub table_file: Locator,
}

/// The follower answers by sending its board.
#[derive(Debug, Serialize, Deserialize)]
pub enum Request {
    /// Asks for the board. The follower answers at once.
    Board,
    /// Asks the follower to follow an index. It answers after its next round.
    Follow(Order),
    /// Renews an earlier order. The follower does not answer.
    Renew(Order),
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Order {
    pub subject: Subject,
    /// The id in the index's metapage.
    pub id: Id,
    /// How the columns are stored. Finding that out could run a user's function, which a follower must not.
    pub classes: Vec<Class>,
    /// How long to follow the table without another order.
    pub duration: Duration,
}

/// Which WAL a server has.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Timeline {
    pub id: u32,
    pub in_recovery: bool,
}

/// The outcome of a round.
#[derive(Debug, Serialize, Deserialize)]
pub struct Head {
    pub time: SystemTime,
    pub timeline: Timeline,
    /// The start of the first WAL record that has not been read.
    pub position: u64,
    pub snapshot: Running,
    pub subjects: Vec<(Subject, Status)>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Status {
    /// The first pass over the table has not ended.
    Reading,
    /// The table or its index is locked, or could not be read.
    Blocked,
    /// The post holds a [`State`].
    Ready(Post),
}

/// The transactions that ended in one round, of those that have changed a table.
#[derive(Debug, Serialize, Deserialize)]
pub struct Fold {
    pub writers: Vec<(u32, Changed)>,
    /// As [`State::history`] was before.
    pub earlier: Option<(Running, Post)>,
}

/// An index as the head's snapshot sees it.
#[derive(Debug, Serialize, Deserialize)]
pub struct State {
    /// The snapshot under which the first pass ended. Nothing is known of the writers that had ended by then.
    pub since: Running,
    /// The latest [`Fold`], and the snapshot of its round.
    pub history: Option<(Running, Post)>,
    /// The writers that are running.
    pub pending: Vec<(Author, Changed)>,
    /// Pages that the follower has yet to read again.
    pub stale: Blocks,
    pub index: PostedIndex,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct PostedIndex {
    /// The id in the index's metapage, and the tail's first page.
    pub tail: (Id, TailPage),
    /// The tail up to some entry. No later entry is visible.
    pub pieces: Vec<Piece>,
    /// The sealed segments and the pieces.
    pub segments: Vec<PostedHidden>,
    /// The latest segments and pieces that the index has lost, which a device may still hold.
    pub gone: Vec<Id>,
}

/// A part of the tail, as a segment.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub struct Piece {
    pub id: Id,
    pub end: TailPosition,
    /// Whether it stays until the tail is sealed.
    pub is_full: bool,
    pub content: Option<PostedImage>,
}

/// The bytes of a segment, and what its directory entry would say.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub struct PostedImage {
    pub bytes: Post,
    pub rows: u32,
    pub header: Span,
}

/// A [`super::hidden::Hidden`].
#[derive(Debug, Serialize, Deserialize)]
pub struct PostedHidden {
    pub segment: Id,
    pub mask: Option<(Id, Post)>,
    pub listed: Vec<u32>,
}

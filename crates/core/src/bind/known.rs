//! What is known so far about the images of each look-up.

use std::cell::{OnceCell, RefCell};
use std::rc::Rc;

use foldhash::HashMap;

use super::images::Images;
use super::term::Table;
use crate::format::segment::Header;
use crate::ranges::{HIGHEST, LOWEST, Ranges};

/// What has been found out about one look-up.
#[derive(Default)]
pub(super) struct Known {
    pub images: Images,
    /// By scale and display scale.
    pub numbers: HashMap<(u8, u8), Rc<Steps>>,
    pub entries: HashMap<Box<[u8]>, u32>,
    /// By segment, for a dictionary.
    pub segments: HashMap<*const Header, Rc<Steps>>,
    /// By segment, the runs that the device has found.
    pub runs: HashMap<*const Header, Runs>,
    pub null: Option<u32>,
    pub values: Option<Rc<Values>>,
}

/// Images by key. The first step reaches down, and the last one up, without end.
#[derive(Debug, Default)]
pub(super) struct Steps {
    pub starts: Vec<i64>,
    pub images: Vec<u32>,
    /// The keys that have some image.
    pub sets: RefCell<HashMap<u32, Rc<Ranges>>>,
    /// The starts, unless the images are by key, and the images.
    pub tables: OnceCell<(Option<Table>, Table)>,
}

impl Steps {
    pub fn new(steps: impl IntoIterator<Item = (i64, u32)>) -> Rc<Self> {
        let mut steps: Vec<_> = steps.into_iter().collect();
        steps.dedup_by_key(|step| step.1);
        steps.extend(steps.is_empty().then_some((0, Images::UNKNOWN)));
        let (starts, images) = steps.into_iter().unzip();
        Rc::new(Self { starts, images, ..Self::default() })
    }

    pub fn keys_with(&self, image: u32) -> Rc<Ranges> {
        let start = |step: usize| match self.starts.get(step) {
            _ if step == 0 => LOWEST,
            start => start.map_or(HIGHEST + 1, |&start| start.into()),
        };
        let find = || {
            let steps = (0..self.images.len()).filter(|&step| self.images[step] == image);
            Rc::new(steps.map(|step| (start(step), start(step + 1) - 1)).collect())
        };
        self.sets.borrow_mut().entry(image).or_insert_with(find).clone()
    }

    pub fn step_of(&self, key: i64) -> usize {
        self.starts[1..].partition_point(|&start| start <= key)
    }
}

/// The first key of each run, with the image of all its entries. That is `None` if each entry has its own.
pub type Runs = Vec<(u32, Option<u32>)>;

/// The first `count` images of a look-up, as keys of one scale or as a double's bits.
pub(super) struct Values {
    pub count: usize,
    pub low: i64,
    pub high: i64,
    pub scale: u8,
    /// The two halves of the distance from `low`, and the display scale.
    pub parts: [Part; 3],
}

/// 32 bits for each image, in a table only if they differ.
pub(super) enum Part {
    Constant(u32),
    Table(Table),
}

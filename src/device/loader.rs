//! The *loader*, a background worker that makes a context and some columns ready, and then ends.
//!
//! A backend starts it when the statement that has found the device cold is over, so that it takes no core from that. Its job is
//! in a file.

use std::cell::{Cell, RefCell};
use std::io;
use std::mem::ManuallyDrop;
use std::path::PathBuf;
use std::rc::Rc;
use std::time::{Duration, Instant};

use foldhash::HashMap;
use opencl_ext_core::Id;
use opencl_ext_core::bind::Tables;
use opencl_ext_core::format::to_bytes;
use opencl_ext_core::protocol::{Chunk, Form};
use opencl_ext_core::strings::{Chain, Derived, Origin};
use pgrx::pg_sys::{Datum, Oid};
use serde::{Deserialize, Serialize};

use super::columns::IndexColumns;
use super::counters::Counters;
use super::dictionaries::{derived_form, link_of, searched_for};
use super::handle::{Device, Shelved};
use super::prewarm_list;
use super::recent::Recent;
use super::upload::Loaded;
use crate::client::{self, WaitLimit, WorkerAddress};
use crate::error::{Error, Result, Severity};
use crate::index::OpenIndex;
use crate::index::segment::Source;
use crate::pg::background::{self, Background};
use crate::pg::database_worker::{self, overrule};
use crate::pg::entry::enter;
use crate::pg::report::notice;
use crate::pg::storage::relation::database;
use crate::pg::text::c_string;
use crate::{runtime_dir, settings};

/// A backend does not ask for the same again within a pause, which doubles while the columns keep being evicted.
const FIRST_PAUSE: Duration = Duration::from_secs(1);
const LONGEST_PAUSE: Duration = Duration::from_secs(300);
/// A backend's worker that does not listen after this time has ended, and has yet to be reaped.
const LONGEST_START: Duration = Duration::from_secs(2);
/// Starting a worker takes the backend over a millisecond, so it waits until its fallbacks have lost this much.
const LEAST_PENALTY: Duration = Duration::from_micros(2500);
const POLL: Duration = Duration::from_millis(5);

/// The ids, ranks or lengths of a column's strings in some sealed segments.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Numbering {
    /// It refers to the first chain.
    derived: Derived,
    /// Each segment, and where the column's codes start in it.
    links: Vec<(Id, u32)>,
}

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
struct Load {
    columns: Vec<IndexColumns>,
    numberings: Vec<Numbering>,
}

/// The settings of the session that has asked.
#[derive(Serialize, Deserialize)]
struct Session {
    memory_limit: Option<u64>,
    idle_timeout: Duration,
}

#[derive(Serialize, Deserialize)]
struct Job {
    database: u32,
    device: String,
    /// `None` for [`super::autoprewarm`], which follows the database's settings.
    session: Option<Session>,
    /// `None` for the shared context.
    worker_address: Option<WorkerAddress>,
    load: Load,
}

thread_local! {
    static WANTED: RefCell<ManuallyDrop<Option<Load>>> = const { RefCell::new(ManuallyDrop::new(None)) };
    static TOTAL_PENALTY: Cell<Duration> = const { Cell::new(Duration::ZERO) };
    static ASKED: Recent<(Instant, Duration)> = Recent::new();
}

impl Numbering {
    /// The numberings that the derived chunks among `chunks` belong to.
    pub(super) fn of<'a>(chunks: impl Iterator<Item = (Chunk, Source<'a>)>, tables: &Tables) -> Vec<Self> {
        let (mut all, mut seen) = (Vec::new(), foldhash::HashSet::default());
        for (chunk, source) in chunks.filter(|(_, source)| source.segment.origin() == Origin::Sealed) {
            let derived = match chunk.form {
                Form::Ids(_) => Derived::Ids(0),
                Form::Ranks(_) => Derived::Ranks(0),
                Form::Lengths { characters } => {
                    all.push(Self {
                        derived: Derived::Lengths { characters },
                        links: vec![(chunk.blob, chunk.start)],
                    });
                    continue;
                }
                _ => continue,
            };
            let found = searched_for(chunk, &link_of(source, chunk.start), tables);
            if let Some((number, _)) =
                found.filter(|&(number, _)| seen.insert((number, derived == Derived::Ids(0))))
            {
                let sealed = tables.chains[number].links.iter().filter(|link| link.is_sealed());
                all.push(Self {
                    derived,
                    links: sealed.map(|link| (link.segment, link.column.codes.start)).collect(),
                });
            }
        }
        all
    }
}

/// Notes what the running statement has found missing, and what it loses by that.
pub fn want(columns: Vec<IndexColumns>, numberings: Vec<Numbering>, penalty: Duration) {
    TOTAL_PENALTY.set(TOTAL_PENALTY.get().saturating_add(penalty));
    WANTED.with_borrow_mut(|wanted| {
        let load = wanted.get_or_insert_default();
        columns
            .into_iter()
            .for_each(|new| load.columns.extend(Some(new).filter(|new| !load.columns.contains(new))));
        numberings
            .into_iter()
            .for_each(|new| load.numberings.extend(Some(new).filter(|new| !load.numberings.contains(new))));
    })
}

/// Starts the context and a loader, if a statement has wanted them.
pub fn start_if_wanted() {
    let Some(load) = WANTED.with_borrow_mut(|wanted| wanted.take()) else { return };
    if TOTAL_PENALTY.get() < LEAST_PENALTY && !client::has_worker() {
        return;
    }
    TOTAL_PENALTY.take();
    let Ok(worker_address) = client::begin_opening() else { return };
    let pause = match ASKED.with(|all| all.get(|| &load)) {
        Some((time, pause)) if time.elapsed() < pause => return,
        Some((time, pause)) if time.elapsed() < pause * 2 => (pause * 2).min(LONGEST_PAUSE),
        _ => FIRST_PAUSE,
    };
    let is_needed = !(load.columns.is_empty() && client::is_open());
    if is_needed && matches!(runtime_dir::loader_slot(), Ok(Some(_))) {
        let session =
            Session { memory_limit: settings::memory_limit(), idle_timeout: settings::idle_timeout() };
        let job = Job {
            database: database().to_u32(),
            device: settings::device(),
            session: Some(session),
            worker_address,
            load,
        };
        job.start().inspect(|_| ASKED.with(|all| all.put(&job.load, (Instant::now(), pause))));
    }
}

/// Has the shared context of a device load whole indexes.
pub(super) fn start_for_indexes(database: Oid, device: String, indexes: &[Oid]) -> Option<Background> {
    let columns = indexes.iter().map(|&index| IndexColumns::all(index)).collect();
    let load = Load { columns, numberings: Vec::new() };
    Job { database: database.to_u32(), device, session: None, worker_address: None, load }.start()
}

fn job_file(number: u64) -> io::Result<PathBuf> {
    Ok(runtime_dir::folder()?.join(format!("job-{:08x}-{number:x}", runtime_dir::identity())))
}

/// # Safety
/// Only the postmaster's new background worker calls it.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn opencl_loader(argument: Datum) {
    let work = || {
        let file = job_file(argument.value() as u64).ok()?;
        let job: Job = postcard::from_bytes(&std::fs::read(&file).ok()?).ok()?;
        let _ = std::fs::remove_file(file);
        let _slot = runtime_dir::loader_slot().ok()??;
        // A backend that ends takes its worker along, which is no news.
        let is_news = |error: &Error| error.severity() != Severity::Limit && job.worker_address.is_none();
        job.run()
            .err()
            .filter(is_news)
            .map(|error| notice(format!("the opencl loader has failed: {error}")).log())
    };
    // SAFETY: the caller's promise.
    unsafe { enter(work) };
}

impl Job {
    fn start(&self) -> Option<Background> {
        let number = bytemuck::pod_read_unaligned(&bytemuck::bytes_of(&Id::random())[..8]);
        let file = job_file(number).ok()?;
        let started = std::fs::write(&file, to_bytes(self))
            .ok()
            .and_then(|()| Background::start(c"opencl loader", c"opencl_loader", number));
        started.is_none().then(|| std::fs::remove_file(file));
        started
    }

    fn run(&self) -> Result<()> {
        database_worker::connect(self.database.into());
        database_worker::leave_when_claimed();
        overrule(c"opencl.context", c"shared");
        overrule(c"opencl.device", &c_string(&self.device));
        match &self.session {
            Some(Session { memory_limit, idle_timeout }) => {
                overrule(c"opencl.memory_limit", &c_string(&(memory_limit.unwrap_or(0) / 1024).to_string()));
                overrule(c"opencl.idle_timeout", &c_string(&idle_timeout.as_millis().to_string()));
            }
            None => database_worker::transaction(|| {
                self.load
                    .columns
                    .iter()
                    .for_each(|columns| prewarm_list::forget_if_dropped(columns.index.into()))
            }),
        }
        match (self.open_context(), &self.worker_address) {
            (Ok(()), _) => database_worker::transaction(|| self.load.run()),
            (Err(error), None) => {
                client::note_failure(true);
                Err(error)
            }
            // If connections are shorter than a build of the kernels, no backend's worker would ever finish one.
            (Err(_), Some(_)) if !client::profile().is_known => {
                client::build(self.device.clone()).inspect_err(|_| client::note_failure(true))
            }
            (failed, _) => failed,
        }
    }

    /// Waits for the context, and holds no lock meanwhile.
    fn open_context(&self) -> Result<()> {
        let (mut has_joined, start) = (false, Instant::now());
        loop {
            let outcome = match &self.worker_address {
                None => client::with_context(false, WaitLimit::Limited(Duration::MAX), |_| Ok(())),
                Some(_) if !has_joined && start.elapsed() > LONGEST_START => {
                    Err(Error::Worker("has ended".into()))
                }
                Some(worker_address) if !has_joined => client::connect_to(worker_address).and_then(|()| {
                    has_joined = true;
                    Err(Error::Cold)
                }),
                Some(_) => match client::with_existing_context(|_| Ok(()))? {
                    None if client::has_worker() => Err(Error::Building),
                    ready => ready.ok_or(Error::Worker("has ended".into())),
                },
            };
            match outcome {
                Err(Error::Cold | Error::Building) => background::sleep(POLL),
                outcome => return outcome,
            }
            database_worker::check_for_interrupts();
        }
    }
}

impl Load {
    fn run(&self) -> Result<()> {
        let open = |columns: &IndexColumns| OpenIndex::open_if_free(columns.index.into()).map(Rc::new);
        let indexes: Vec<_> =
            self.columns.iter().filter_map(|columns| Some((columns, open(columns)?))).collect();
        let outcome = client::with_existing_context(|context| {
            self.load(&mut Device::new(context, &mut Counters::default()), &indexes)
        });
        indexes
            .into_iter()
            .for_each(|(_, index)| Rc::into_inner(index).expect("the device has let go of it").close());
        outcome.map(drop)
    }

    fn load(&self, device: &mut Device, indexes: &[(&IndexColumns, Rc<OpenIndex>)]) -> Result<()> {
        let shelve = |(_, index): &(_, Rc<OpenIndex>)| {
            Ok(Shelved { view: index.get().sealed_view()?, index: Some(index.clone()) })
        };
        let shelf: Rc<[_]> = indexes.iter().map(shelve).collect::<Result<_>>()?;
        let (mut loaded, mut segments) = (Loaded::default(), HashMap::default());
        device.shelf = shelf.clone();
        for ((columns, index), Shelved { view, .. }) in indexes.iter().zip(&*shelf) {
            let index = index.get();
            device.turn_to(index);
            loaded =
                index.judged(view, device.load(&columns.chunks(index, view), &Tables::default(), loaded))?;
            segments.extend(index.sources(view).map(|source| (source.segment.id(), (index, view, source))));
        }
        for Numbering { derived, links } in &self.numberings {
            let found = links
                .iter()
                .map(|(id, start)| segments.get(id).map(|&segment| (segment, link_of(segment.2, *start))));
            let Some(found) = found.collect::<Option<Vec<_>>>() else { continue };
            let mut tables = Tables::default();
            tables.chains.push(Rc::new(Chain::new(found.iter().map(|&(_, link)| link))));
            for ((index, view, source), link) in found {
                device.turn_to(index);
                let chunk = link.derived(derived_form(*derived, &link, &tables));
                loaded = index.judged(view, device.load(&[(chunk, source)], &tables, loaded))?;
            }
        }
        Ok(())
    }
}

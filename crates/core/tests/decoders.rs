//! Given any bytes, a decoder fails or gives something that is safe to use. It never panics, and
//! never takes a length in its input as a reason to allocate.

mod common;

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;
use std::fmt::Debug;
use std::time::{Duration, SystemTime};

use common::{CLASSES, Owned, read, rows, segment, tail};
use opencl_ext_core::format::builder::Builder;
use opencl_ext_core::format::column::Column;
use opencl_ext_core::format::dictionary::Dictionary;
use opencl_ext_core::format::directory::{self, Blob, Entry, META_BLOCK, Meta, TailPage};
use opencl_ext_core::format::page::{Header, PAYLOAD, Page, Stamp};
use opencl_ext_core::format::segment::{Image, MAX_ROWS};
use opencl_ext_core::format::space::Extents;
use opencl_ext_core::format::span::Span;
use opencl_ext_core::format::tail::{decode_entries, reference, split_entries, take_reference};
use opencl_ext_core::format::tids::{Tid, TidMap};
use opencl_ext_core::format::{VERSION, to_bytes};
use opencl_ext_core::group_table::{self, GroupTable};
use opencl_ext_core::protocol::catalogue::{Device, DeviceKind, Property};
use opencl_ext_core::protocol::{
    Budget, Chunk, Client, Extent, Failure, Form, Mode, Opened, Ran, Reply, Request, Response, Run, Sink,
    Status,
};
use opencl_ext_core::value::Class;
use opencl_ext_core::{Error, Id, Result};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::Index;
use serde::Serialize;
use serde::de::DeserializeOwned;
use std::sync::LazyLock;

const MEMORY: usize = 1 << 20;
/// serde reserves up to a megabyte for a list, whatever follows its length.
const LARGEST_ALLOCATION: usize = 2 << 20;
/// The metapage's magic number and version.
const META_PREFIX: usize = 8;

struct Watching;

#[global_allocator]
static ALLOCATOR: Watching = Watching;

thread_local! {
    static LARGEST: Cell<usize> = const { Cell::new(0) };
}

// SAFETY: the system's allocator does all the work.
unsafe impl GlobalAlloc for Watching {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        LARGEST.set(LARGEST.get().max(layout.size()));
        // SAFETY: the caller's promise.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        // SAFETY: the caller's promise.
        unsafe { System.dealloc(pointer, layout) }
    }
}

fn frugally<T>(decode: impl FnOnce() -> T) -> T {
    LARGEST.set(0);
    let decoded = decode();
    assert!(LARGEST.get() <= LARGEST_ALLOCATION, "{} bytes were allocated at once", LARGEST.get());
    decoded
}

#[derive(Debug, Clone)]
enum Edit {
    Set(u8),
    Flip(u8),
    Remove,
    /// Puts a varint in a byte's place, which makes a length or a count huge.
    Widen(u64),
    Cut,
    ReplaceRest(Vec<u8>),
}

#[derive(Debug, Clone)]
struct Damage(Vec<(Index, Edit)>);

impl Damage {
    fn to(&self, bytes: &[u8]) -> Vec<u8> {
        let mut bytes = bytes.to_vec();
        for (position, edit) in &self.0 {
            let Some(at) = (!bytes.is_empty()).then(|| position.index(bytes.len())) else { break };
            match edit {
                Edit::Set(byte) => bytes[at] = *byte,
                Edit::Flip(bit) => bytes[at] ^= 1 << bit,
                Edit::Remove => drop(bytes.remove(at)),
                Edit::Widen(number) => drop(bytes.splice(at..=at, to_bytes(number))),
                Edit::Cut => bytes.truncate(at),
                Edit::ReplaceRest(noise) => drop(bytes.splice(at.., noise.iter().copied())),
            }
        }
        bytes
    }
}

/// Mostly small bytes, which a decoder follows further than others.
fn noise() -> impl Strategy<Value = Vec<u8>> {
    vec(prop_oneof![0..8u8, any::<u8>()], 0..60)
}

fn damage() -> impl Strategy<Value = Damage> {
    let huge = prop::sample::select(&[1 << 20, 1 << 31, u32::MAX as u64, 1 << 63, u64::MAX][..]);
    let edit = prop_oneof![
        2 => prop_oneof![0..4u8, any::<u8>()].prop_map(Edit::Set),
        3 => (0..8u8).prop_map(Edit::Flip),
        1 => Just(Edit::Remove),
        3 => huge.prop_map(Edit::Widen),
        1 => Just(Edit::Cut),
        1 => noise().prop_map(Edit::ReplaceRest),
    ];
    vec((any::<Index>(), edit), 1..3).prop_map(Damage)
}

/// A column and its stored dictionary: one without symbols, and one with them.
static PACKED: LazyLock<[(Column, Vec<u8>); 2]> = LazyLock::new(|| {
    [40, 300].map(|count: u16| {
        let text = |offset| Owned::Bytes(format!("{offset}{}", "/one/two/three".repeat(70)).into());
        let rows: Vec<_> = (1..=count).map(|offset| (Tid { block: 0, offset }, vec![text(offset)])).collect();
        let image = segment(&[Class::Opaque], MEMORY, &rows);
        let column = image.header.columns[0];
        let stored = image.bytes[column.dictionary().range()].to_vec();
        assert_eq!(stored[0] > 0, count > 40);
        (column, stored)
    })
});

fn id() -> impl Strategy<Value = Id> {
    any::<[u8; 16]>().prop_map(bytemuck::cast)
}

fn blob() -> impl Strategy<Value = Blob> {
    (id(), vec(1..6u32, 1..5), 0..PAYLOAD / 2).prop_map(|(id, blocks, unused)| Blob {
        id,
        bytes: (blocks.len() * PAYLOAD - unused) as u32,
        pages: Extents::from_iter(blocks),
    })
}

fn meta() -> impl Strategy<Value = Meta> {
    (id(), prop::option::of(blob()), 0..1u64 << 40, 0..300u64, vec(1..9u32, 0..5)).prop_map(
        |(id, directory, ordinal, pages, spare)| Meta {
            removals: if ordinal % 2 == 0 { pages } else { 0 },
            version: VERSION - (ordinal % 2) as u32,
            id,
            directory,
            tail_first: TailPage { block: 1, ordinal },
            tail_last: TailPage { block: 2, ordinal: ordinal + pages },
            spare: Extents::from_iter(spare),
        },
    )
}

fn entry() -> impl Strategy<Value = Entry> {
    (blob(), 1..=MAX_ROWS, prop::option::of(blob())).prop_map(|(blob, rows, mask)| Entry {
        header: Span { start: blob.bytes - 100, len: 100 },
        deleted: if mask.is_some() { rows / 2 } else { 0 },
        blob,
        rows,
        mask,
    })
}

fn request() -> impl Strategy<Value = Request> {
    let chunk = (id(), any::<u32>(), any::<u32>()).prop_map(|(blob, start, len)| Chunk {
        blob,
        start,
        len,
        form: Form::Stored,
        bits: 0,
        private: false,
    });
    (vec(chunk, 0..3), any::<u64>(), any::<u32>(), 0..7).prop_map(|(chunks, memory_limit, rows, kind)| {
        let budget = Budget::new(memory_limit);
        match kind {
            0 => Request::Catalogue,
            1 => Request::Open { device: "gpu".into(), client: Client { pid: rows, role: 10 }, contexts: 5 },
            2 => Request::Status,
            3 => Request::Reserve { chunks, budget },
            4 => Request::Upload { chunks, owner: None },
            5 => Request::Forget { blobs: chunks.iter().map(|chunk| chunk.blob).collect() },
            _ => Request::Run(Run {
                budget,
                chunks,
                programs: vec![Extent { rows, instructions: 3, first_record: 0 }],
                sink: Sink::inline(GroupTable::direct(64, vec![group_table::Cell::Count])),
                ..Run::default()
            }),
        }
    })
}

fn response() -> impl Strategy<Value = Response> {
    let sizes = Property::List(vec![Property::Number(1024), Property::Flag(true)]);
    let device = Device {
        platform: 0,
        number: 1,
        name: "Device".into(),
        kind: DeviceKind::Gpu,
        unusable: None,
        properties: vec![("CL_RECORD".into(), Property::Record(vec![("sizes".into(), sizes)]))],
    };
    prop::sample::select(vec![
        Ok(Reply::Opened(Opened {
            for_cpu: false,
            opening_time: Some(Duration::from_millis(90)),
            device,
            created_at: SystemTime::UNIX_EPOCH,
            default_memory_limit: 1 << 30,
            worker_pid: 2,
            mode: Mode::Shared,
            room: Some(1 << 28),
        })),
        Ok(Reply::Catalogue(Vec::new())),
        Ok(Reply::Status(Status::default())),
        Ok(Reply::Missing(vec![0, 2, 300])),
        Ok(Reply::Ran(Ran {
            selection: 7,
            overflowed: 0,
            appended: 0,
            kernel_time: Duration::from_micros(125),
        })),
        Err(Failure::NoMatch { wanted: "gpu".into(), devices: vec!["Device (CPU)".into()] }),
    ])
}

/// A page whose checksum is right, so that its payload reaches the decoder.
fn metapage(payload: &[u8]) -> Vec<u8> {
    [bytemuck::bytes_of(&Header::new(Stamp::meta(), payload)), payload].concat()
}

fn decode_meta(content: &[u8]) -> Result<Meta> {
    frugally(|| Meta::decode(&Page::open(content, META_BLOCK, Stamp::meta())?))
}

fn assert_readable(blob: &Blob) {
    assert_eq!(blob.pages.len(), (blob.bytes as usize).div_ceil(PAYLOAD));
    assert!(blob.pages.blocks().take(100).all(|block| block != META_BLOCK && block < blob.pages.end()));
}

fn assert_message_decodes_safely<T>(message: &T, damage: &Damage, noise: &[u8])
where
    T: Serialize + DeserializeOwned + PartialEq + Debug,
{
    let bytes = to_bytes(message);
    assert_eq!(postcard::from_bytes::<T>(&bytes).as_ref(), Ok(message));
    for bytes in [&damage.to(&bytes), noise] {
        if let Ok(decoded) = frugally(|| postcard::from_bytes::<T>(bytes)) {
            assert_eq!(postcard::from_bytes(&to_bytes(&decoded)), Ok(decoded));
        }
    }
}

proptest! {
    #[test]
    fn a_flipped_bit_never_changes_what_a_metapage_says(
        meta in meta(),
        position in any::<Index>(),
        bit in 0..8u8,
    ) {
        let content = metapage(&meta.encode().unwrap());
        prop_assert_eq!(decode_meta(&content), Ok(meta.clone()));
        let damaged = Damage(vec![(position, Edit::Flip(bit))]).to(&content);
        prop_assert!(decode_meta(&damaged).ok().is_none_or(|decoded| decoded == meta));
    }

    #[test]
    fn an_unknown_version_is_named_whatever_follows_it(version in VERSION + 1.., noise in noise()) {
        let mut content = metapage(&Meta::empty().encode().unwrap()[..META_PREFIX - 4]);
        content.extend(version.to_le_bytes().into_iter().chain(noise));
        prop_assert_eq!(decode_meta(&content), Err(Error::Version(version)));
    }

    #[test]
    fn metapages(meta in meta(), damage in damage(), noise in noise()) {
        prop_assert!(decode_meta(&noise).is_err());
        let payload = meta.encode().unwrap();
        for payload in [damage.to(&payload), [&payload[..META_PREFIX], &noise].concat()] {
            if let Ok(decoded) = decode_meta(&metapage(&payload)) {
                decoded.directory.iter().for_each(assert_readable);
                prop_assert!((1..=u32::MAX.into()).contains(&decoded.tail_pages()));
                prop_assert!(decoded.spare.blocks().take(100).all(|block| block != META_BLOCK));
            }
        }
    }

    #[test]
    fn directories(entries in vec(entry(), 0..3), damage in damage(), noise in noise()) {
        let bytes = to_bytes(&entries);
        prop_assert_eq!(directory::decode_entries(&bytes), Ok(entries));
        for bytes in [damage.to(&bytes), noise] {
            for entry in frugally(|| directory::decode_entries(&bytes)).unwrap_or_default() {
                entry.blobs().for_each(assert_readable);
                prop_assert!(entry.live() <= entry.rows && entry.rows <= MAX_ROWS);
                prop_assert!(entry.header.range().end <= entry.blob.bytes as usize);
            }
        }
    }

    #[test]
    fn segments(rows in rows(), damages in vec(damage(), 4), noise in noise()) {
        let sound = segment(&CLASSES, MEMORY, &rows);
        let (body, header) = sound.bytes.split_at(sound.header_span.start as usize);
        let damaged = damages.iter().flat_map(|damage| {
            let mut damaged_body = damage.to(body);
            damaged_body.resize(body.len(), 0);
            [(body.to_vec(), damage.to(header)), (damaged_body, header.to_vec())]
        });
        for (body, header) in damaged.chain([(body.to_vec(), noise)]) {
            let header_span = Span { start: body.len() as u32, len: header.len() as u32 };
            let image = Image { header: sound.header.clone(), header_span, bytes: [body, header].concat() };
            match frugally(|| read(&image, &CLASSES, None)) {
                Ok(decoded) => prop_assert_eq!(decoded.len(), rows.len()),
                Err(error) => prop_assert!(matches!(error, Error::Damaged(_))),
            }
        }
    }

    #[test]
    fn dictionaries(
        entries in vec(vec(any::<u8>(), 0..5), 0..8),
        damage in damage(),
        noise in noise(),
        claimed in any::<u32>(),
    ) {
        let encode = |entry: &[u8]| [&[entry.len() as u8], entry].concat();
        let (bytes, count) =
            (entries.iter().flat_map(|entry| encode(entry)).collect::<Vec<_>>(), entries.len() as u32);
        prop_assert!(
            Dictionary::decode_listed(&bytes, count).unwrap().entries().eq(entries.iter().map(Vec::as_slice))
        );
        for (bytes, count) in [(damage.to(&bytes), count), (noise, claimed % 8), (bytes, claimed)] {
            if let Ok(decoded) = frugally(|| Dictionary::decode_listed(&bytes, count)) {
                prop_assert_eq!(decoded.entries().len(), count as usize);
                prop_assert_eq!(decoded.entries().flat_map(encode).collect::<Vec<_>>(), bytes);
            }
        }
    }

    #[test]
    fn packed_dictionaries(
        compressed in any::<bool>(),
        damages in vec(damage(), 4),
        position in any::<Index>(),
        noise in noise(),
    ) {
        let (column, sound) = &PACKED[usize::from(compressed)];
        // Damage is more often in the preamble than the size of that would make it.
        let (front, back) = sound.split_at(position.index(sound.len().min(4000)));
        let damaged = |damage: &Damage| [damage.to(sound), [&damage.to(front), back].concat()];
        for stored in damages.iter().flat_map(damaged).chain([noise]) {
            match frugally(|| column.decode_dictionary(&stored)) {
                Ok(read) => {
                    prop_assert_eq!((read.len() as u32, read.bytes() as u32), (column.entries(), column.entry_bytes()));
                }
                Err(error) => prop_assert!(matches!(error, Error::Damaged(_))),
            }
        }
    }

    #[test]
    fn references(rows in rows(), blob in blob(), damage in damage()) {
        let sound = [reference(&tail(&rows), &blob).unwrap(), tail(&rows)].concat();
        let mut rest = &sound[..];
        prop_assert_eq!(take_reference(&mut rest), Ok(Some((rows[0].0, blob))));
        prop_assert_eq!(rest, tail(&rows));
        prop_assert_eq!(split_entries(&sound, CLASSES.len()).unwrap().len(), rows.len() + 1);
        if let Ok(Some((_, blob))) = frugally(|| take_reference(&mut &damage.to(&sound)[..])) {
            prop_assert_eq!(blob.pages.len(), (blob.bytes as usize).div_ceil(PAYLOAD));
        }
    }

    #[test]
    fn tid_maps(
        runs in vec((0..3u32, any::<u16>(), 1..9u32), 1..6),
        damage in damage(),
        noise in noise(),
        claimed in 1..40u32,
    ) {
        let (bytes, rows) =
            (runs.iter().flat_map(to_bytes).collect::<Vec<_>>(), runs.iter().map(|run| run.2).sum());
        for (bytes, rows) in [(damage.to(&bytes), rows), (noise, claimed), (bytes, rows)] {
            if let Ok(map) = frugally(|| TidMap::decode(&bytes, rows)) {
                let mut hint = 0;
                prop_assert!((0..rows).map(|row| map.locate(row, &mut hint)).eq(map.iter()));
                prop_assert!(map.rows_in(&[0..2, 2..u32::MAX]).ones().all(|row| row < rows));
            }
        }
    }

    #[test]
    fn tails(rows in rows(), damages in vec(damage(), 4), noise in noise()) {
        let sound = tail(&rows);
        for payload in damages.iter().map(|damage| damage.to(&sound)).chain([noise]) {
            let mut builder = Builder::new(&CLASSES, MEMORY);
            match frugally(|| decode_entries(&payload, &mut builder).map(|()| builder.finish())) {
                Ok(Some(image)) => {
                    prop_assert_eq!(
                        read(&image, &CLASSES, None).map(|rows| rows.len() as u32),
                        Ok(image.header.rows)
                    );
                }
                Ok(None) => prop_assert!(payload.is_empty()),
                Err(error) => prop_assert!(matches!(error, Error::Damaged(_))),
            }
        }
    }

    #[test]
    fn requests(request in request(), damage in damage(), noise in noise()) {
        assert_message_decodes_safely(&request, &damage, &noise);
    }

    #[test]
    fn responses(response in response(), damage in damage(), noise in noise()) {
        assert_message_decodes_safely(&response, &damage, &noise);
    }
}

#[test]
fn a_property_cannot_nest_until_the_stack_overflows() {
    let leaf = to_bytes(&Property::Flag(true));
    for outer in [
        Property::List(vec![Property::Flag(true)]),
        Property::Record(vec![("a".into(), Property::Flag(true))]),
    ] {
        let outer = to_bytes(&outer);
        let nested = |depth| [outer.strip_suffix(&leaf[..]).unwrap().repeat(depth), leaf.clone()].concat();
        assert!(postcard::from_bytes::<Property>(&nested(1 << 20)).is_err());
        assert!(postcard::from_bytes::<Property>(&nested(2)).is_ok());
    }
}

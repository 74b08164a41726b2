//! Turns the bytes that a driver gives for a property into a value.

use opencl_ext_core::protocol::catalogue::Property;

/// Names of values or of bits.
pub type Names = &'static [(u64, &'static str)];

#[derive(Clone, Copy)]
pub enum Shape {
    Flag,
    /// An unsigned integer of any width.
    Number,
    Text,
    /// Text that lists items, with this separator.
    Items(char),
    Sizes,
    /// An array of 32-bit integers.
    Numbers,
    Choice(Names),
    /// An array of pointer-sized choices, in which 0 stands for none.
    Choices(Names),
    Bits(Names),
    Version,
    /// An array of `cl_name_version`.
    NamedVersions,
    Hex,
    /// A struct of 32-bit integers.
    Fields(&'static [&'static str]),
    /// `cl_device_topology_amd`.
    Topology,
    /// An array of `cl_queue_family_properties_intel`.
    QueueFamilies,
}

/// `None` where the bytes do not have the shape.
pub fn property(shape: Shape, bytes: &[u8]) -> Option<Property> {
    let numbers = |width| bytes.chunks_exact(width).filter_map(number);
    let record = |fields: Vec<(&str, Property)>| {
        Property::Record(fields.into_iter().map(|(name, value)| (name.into(), value)).collect())
    };
    Some(match shape {
        Shape::Flag => Property::Flag(number(bytes)? != 0),
        Shape::Number => Property::Number(number(bytes)?),
        Shape::Text => Property::Text(text(bytes)),
        Shape::Items(separator) => {
            Property::List(split(&text(bytes), separator).map(Property::Text).collect())
        }
        Shape::Sizes => Property::List(numbers(size_of::<usize>()).map(Property::Number).collect()),
        Shape::Numbers => Property::List(numbers(4).map(Property::Number).collect()),
        Shape::Choice(names) => named(names, number(bytes)?),
        Shape::Choices(names) => {
            Property::List(numbers(size_of::<usize>()).filter(|&n| n != 0).map(|n| named(names, n)).collect())
        }
        Shape::Bits(names) => {
            let bits = opencl_ext_core::bitmap::ones(number(bytes)?);
            Property::List(bits.map(|bit| named(names, 1 << bit)).collect())
        }
        Shape::Version => version(number(bytes)?),
        Shape::NamedVersions => {
            let item = |item: &[u8]| {
                Some(record(vec![
                    ("name", Property::Text(text(&item[4..]))),
                    ("version", version(number(&item[..4])?)),
                ]))
            };
            Property::List(bytes.chunks_exact(68).filter_map(item).collect())
        }
        Shape::Hex => Property::Text(bytes.iter().map(|byte| format!("{byte:02x}")).collect()),
        Shape::Fields(names) => record(names.iter().copied().zip(numbers(4).map(Property::Number)).collect()),
        Shape::Topology => {
            let address = bytes.get(21..24)?.iter().map(|&byte| Property::Number(byte.into()));
            record(["bus", "device", "function"].into_iter().zip(address).collect())
        }
        Shape::QueueFamilies => {
            let item = |item: &[u8]| {
                let count = Property::Number(number(&item[16..20])?);
                Some(record(vec![("name", Property::Text(text(&item[20..84]))), ("count", count)]))
            };
            Property::List(bytes.chunks_exact(88).filter_map(item).collect())
        }
    })
}

pub fn number(bytes: &[u8]) -> Option<u64> {
    let narrow = || bytes.try_into().ok().map(|bytes| u32::from_ne_bytes(bytes).into());
    bytes.try_into().ok().map(u64::from_ne_bytes).or_else(narrow)
}

/// A C string, trimmed. Bytes that are not UTF-8 become `\xNN`.
pub fn text(bytes: &[u8]) -> String {
    let bytes = bytes.split(|&byte| byte == 0).next().unwrap_or_default().trim_ascii();
    bytes.utf8_chunks().map(|chunk| format!("{}{}", chunk.valid(), chunk.invalid().escape_ascii())).collect()
}

pub fn split(list: &str, separator: char) -> impl Iterator<Item = String> {
    list.split(separator).map(str::trim).filter(|item| !item.is_empty()).map(Into::into)
}

fn named(names: Names, value: u64) -> Property {
    let name = names.iter().find(|(known, _)| *known == value);
    Property::Text(name.map_or_else(|| format!("{value:#x}"), |(_, name)| (*name).into()))
}

fn version(packed: u64) -> Property {
    Property::Text(format!("{}.{}.{}", packed >> 22, packed >> 12 & 0x3ff, packed & 0xfff))
}

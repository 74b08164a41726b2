use bytemuck::{Pod, Zeroable};
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

/// The name of something immutable. It is random because OIDs and counters repeat when a database
/// is copied, a relation truncated or a server rewound.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Pod, Zeroable, Serialize, Deserialize)]
#[repr(transparent)]
pub struct Id([u8; 16]);

impl Id {
    pub fn random() -> Self {
        let mut bytes = [0; 16];
        getrandom::fill(&mut bytes).expect("the operating system gives random bytes");
        Self(bytes)
    }

    /// The name of what is made of this and of the part at `start` of `other`.
    pub fn joined(self, other: Self, start: u32) -> Self {
        let digest =
            Sha256::new().chain_update(self.0).chain_update(other.0).chain_update(start.to_le_bytes());
        Self(*digest.finalize().first_chunk().expect("a digest has 32 bytes"))
    }
}

impl std::fmt::Display for Id {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(formatter, "{:032x}", u128::from_le_bytes(self.0))
    }
}

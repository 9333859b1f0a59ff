//! Who may call a service, and how much.
//!
//! The [`directory`] knows each Caller by the digests of its keys, and [`limits`] holds it to its limits. The gateway reads
//! no Secret: it has a sidecar [`verify`] any other key, and remembers the answer in [`keys`].

pub mod caller;
pub mod directory;
pub mod keys;
pub mod limits;
pub mod peers;
pub mod permit;
pub mod verify;

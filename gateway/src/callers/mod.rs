//! Who may call a service. The gateway reads no Secret: it asks a sidecar about each key, and remembers the answer.

pub mod keys;
pub mod verify;

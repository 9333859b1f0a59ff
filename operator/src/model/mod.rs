//! Plain data: what is observed of a service, and what is planned for it.

pub(crate) mod adapter_set;
pub(crate) mod books;
pub(crate) mod children;
pub(crate) mod digests;
pub(crate) mod ending;
pub(crate) mod faults;
pub(crate) mod group;
pub(crate) mod installation;
pub(crate) mod model_size;
pub(crate) mod names;
pub(crate) mod node;
pub(crate) mod observed;
pub(crate) mod outcomes;
pub(crate) mod pin;
pub(crate) mod plan;
pub(crate) mod platform;
pub(crate) mod pod;
pub(crate) mod pool;
pub(crate) mod record;
pub(crate) mod replica;
pub(crate) mod resource;
pub(crate) mod revision;
pub(crate) mod scheduling;
pub(crate) mod size;
pub mod snapshot;
pub(crate) mod stored_record;

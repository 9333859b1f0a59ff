//! The cluster tests of `make test`.

mod alone;
mod shared;

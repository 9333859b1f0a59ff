//! `kubectl weir`.

pub mod replay;
pub mod trace;
